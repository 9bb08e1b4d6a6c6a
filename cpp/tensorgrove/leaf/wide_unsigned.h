#pragma once

#include "tensorgrove/core/aten.h"

/// `where` and `gather` for any dtype. torch 2.11 has neither for uint16, uint32 and uint64, so
/// their bits are moved as signed integers of the same width.
namespace tensorgrove::leaf {

inline Tensor signed_view(const Tensor& wide_unsigned) {
  const int64_t width = wide_unsigned.element_size();
  return wide_unsigned.view(width == 2 ? at::kShort : width == 4 ? at::kInt : at::kLong);
}

inline Tensor where(const Tensor& mask, const Tensor& chosen, const Tensor& other) {
  const at::ScalarType dtype = chosen.scalar_type();
  if (!c10::isBarebonesUnsignedType(dtype) || other.scalar_type() != dtype)
    return chosen.where(mask, other);
  return signed_view(chosen).where(mask, signed_view(other)).view(dtype);
}

inline Tensor gather(const Tensor& values, int64_t dim, const Tensor& index) {
  const at::ScalarType dtype = values.scalar_type();
  if (!c10::isBarebonesUnsignedType(dtype)) return values.gather(dim, index);
  return signed_view(values).gather(dim, index).view(dtype);
}

}  // namespace tensorgrove::leaf
