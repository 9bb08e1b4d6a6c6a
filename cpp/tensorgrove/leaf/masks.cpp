#include "tensorgrove/leaf/masks.h"

#include <cstring>

#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/leaf/wide_unsigned.h"

namespace tensorgrove::leaf {
namespace {

bool is_direct_contiguous(const Router& router, const Tensor& tensor, at::ScalarType dtype) {
  return router.direct(tensor) && tensor.scalar_type() == dtype && tensor.is_contiguous();
}

}  // namespace

Tensor either(const Router& router, const Tensor& a, const Tensor& b) {
  if (!is_direct_contiguous(router, a, at::kBool) || !is_direct_contiguous(router, b, at::kBool) ||
      a.sizes() != b.sizes())
    return a.logical_or(b);
  Tensor result = allocate(a.sizes(), at::kBool);
  std::transform(bytes(a), bytes(a) + a.numel(), bytes(b), mutable_bytes(result), std::bit_or());
  return result;
}

Tensor any_in_rows(const Router& router, const Tensor& flags, size_t rank) {
  if (std::cmp_equal(flags.dim(), rank)) return flags;
  const c10::IntArrayRef rows = flags.sizes().slice(0, rank);
  const bool has_one_each = flags.numel() == c10::multiply_integers(rows);
  if (has_one_each && is_on_accelerator(flags) && flags.scalar_type() == at::kBool)
    return flags.reshape(rows);
  if (!has_one_each || !is_direct_contiguous(router, flags, at::kBool))
    return flags.flatten(static_cast<int64_t>(rank)).any(-1);
  Tensor result = allocate(rows, at::kBool);
  std::copy_n(bytes(flags), flags.numel(), mutable_bytes(result));
  return result;
}

Tensor choose_rows(const Router& router, const Tensor& rows, const Tensor& chosen,
                   const Tensor& other) {
  const at::ScalarType dtype = chosen.scalar_type();
  if (chosen.numel() == 0 || !is_direct_contiguous(router, rows, at::kBool) ||
      !is_direct_contiguous(router, chosen, dtype) ||
      (other.defined() && !is_direct_contiguous(router, other, dtype))) {
    return leaf::where(aligned(router, upload(rows, chosen.device()), chosen.dim()), chosen,
                       other.defined() ? other.to(chosen.options()) : chosen.new_zeros({}));
  }
  Tensor result = allocate(chosen.sizes(), dtype);
  std::byte* out = mutable_bytes(result);
  if (other.defined()) {
    std::memcpy(out, bytes(other), result.nbytes());
  } else {
    std::memset(out, 0, result.nbytes());
  }
  const std::byte* flags = bytes(rows);
  const std::byte* source = bytes(chosen);
  const auto count = static_cast<size_t>(rows.numel());
  const size_t size = result.nbytes() / count;
  for (size_t row = 0; row < count; ++row) {
    if (flags[row] != std::byte{0}) std::memcpy(out + (row * size), source + (row * size), size);
  }
  return result;
}

}  // namespace tensorgrove::leaf
