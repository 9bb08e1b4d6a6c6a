#pragma once

#include "tensorgrove/leaf/direct.h"

/// Tensors as ranges of CPU memory. None of these functions calls an operator.
namespace tensorgrove::capture {

/// Every buffer starts on a multiple of this, as torch's own tensors do.
inline constexpr size_t kAlignment = 64;

/// The number of bytes from the first element of `tensor` to the end of its last.
size_t span_of(const Tensor& tensor);
/// How far its first element lies past a multiple of kAlignment. BLAS may round by that.
size_t misalignment_of(const Tensor& tensor);

/// Its version counter, or zero if it has none.
inline uint32_t version_of(const Tensor& tensor) {
  const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
  return counter.enabled() ? counter.current_version() : 0;
}

/// A new storage of `size` bytes at `start`, which lie within `owner`.
c10::Storage storage_within(const c10::Storage& owner, const std::byte* start, size_t size);
/// A tensor with the dtype, sizes and strides of `like`, from element `offset` of `storage` on.
Tensor placed(const Tensor& like, c10::Storage storage, int64_t offset);

/// Whether two ranges hold the same values of `dtype`, bit for bit. All NaNs count as one value.
bool same_bits(const std::byte* one, const std::byte* other, size_t size, at::ScalarType dtype);

}  // namespace tensorgrove::capture
