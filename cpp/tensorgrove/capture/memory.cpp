#include "tensorgrove/capture/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/Load.h>

#include <cmath>
#include <cstring>

#include "tensorgrove/leaf/overlap.h"

namespace tensorgrove::capture {
namespace {

template <class T>
bool same_numbers(const std::byte* one, const std::byte* other, size_t size) {
  for (size_t at = 0; at < size; at += sizeof(T)) {
    const auto is_nan = [&](const std::byte* data) { return std::isnan(c10::load<T>(data + at)); };
    if (std::memcmp(one + at, other + at, sizeof(T)) != 0 && !(is_nan(one) && is_nan(other)))
      return false;
  }
  return true;
}

}  // namespace

size_t span_of(const Tensor& tensor) {
  if (tensor.is_contiguous() || tensor.numel() == 0) return tensor.nbytes();
  const leaf::Span span = leaf::span_of(tensor);
  return span.end - span.begin;
}

size_t misalignment_of(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(leaf::bytes(tensor)) % kAlignment;
}

c10::Storage storage_within(const c10::Storage& owner, const std::byte* start, size_t size) {
  const auto release = [](void* held) { delete static_cast<c10::Storage*>(held); };
  return {c10::Storage::use_byte_size_t(), size,
          c10::DataPtr(const_cast<std::byte*>(start), new c10::Storage(owner), release, c10::kCPU),
          c10::GetCPUAllocator(), /*resizable=*/true};
}

Tensor placed(const Tensor& like, c10::Storage storage, int64_t offset) {
  Tensor tensor = leaf::over(std::move(storage), offset, like.sizes(), like.scalar_type());
  if (tensor.strides() != like.strides())
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides());
  return tensor;
}

bool same_bits(const std::byte* one, const std::byte* other, size_t size, at::ScalarType dtype) {
  if (size == 0 || std::memcmp(one, other, size) == 0) return true;
  if (dtype == at::kFloat) return same_numbers<float>(one, other, size);
  return dtype == at::kDouble && same_numbers<double>(one, other, size);
}

}  // namespace tensorgrove::capture
