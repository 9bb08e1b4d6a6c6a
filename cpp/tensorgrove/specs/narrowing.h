#pragma once

#include "tensorgrove/core/index.h"

/// Casts that never wrap around or truncate a number.
namespace tensorgrove {

/// `tensor` in `dtype`, or an undefined tensor if that would change a value: a fraction or a number
/// out of range for integers, and a finite number that overflows for reals, which may be rounded.
Tensor narrowed(const Tensor& tensor, at::ScalarType dtype);

/// The least and the greatest finite value of `dtype`.
Tensor lowest(at::ScalarType dtype);
Tensor highest(at::ScalarType dtype);

/// `tensor` clamped to the range of the integer `dtype`. Floats must be whole or infinite.
Tensor saturated(const Tensor& tensor, at::ScalarType dtype);

/// Convert integers to and from int64 in a way that keeps their order. ATen has few kernels for
/// uint16, uint32 and uint64, and no other type holds all of uint64.
Tensor to_ordered(const Tensor& integers);
Tensor from_ordered(const Tensor& ordered, at::ScalarType dtype);

/// `tensor`, or its values as doubles if it is uint16, uint32 or uint64.
Tensor computable(const Tensor& tensor);

}  // namespace tensorgrove
