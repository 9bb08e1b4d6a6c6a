#pragma once

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/route.h"

/// Operations that need care with uint16, uint32 and uint64. torch 2.11 has no `where` or `gather`
/// for them, so their bits are moved as signed integers of the same width.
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

/// An index of any integer dtype as int64. A plain cast would make 2^63 or more count from the end.
inline Tensor as_positions(const Tensor& index) {
  Tensor positions = index.to(at::kLong);
  if (index.scalar_type() != at::kUInt64) return positions;
  const Tensor is_huge = positions.lt(0);
  if (!Router().readable(positions)) return positions.masked_fill(is_huge, INT64_MAX);
  if (is_huge.any().is_nonzero())
    fail(ErrorKind::Index, "an unsigned index of 2^63 or more is out of bounds");
  return positions;
}

}  // namespace tensorgrove::leaf
