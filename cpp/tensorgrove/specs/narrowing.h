#pragma once

#include "tensorgrove/core/index.h"

/// Casts that never wrap or cut a number.
namespace tensorgrove {

/// `tensor` in `dtype`, or an undefined tensor if that would change a value: a fraction or a number
/// out of range for integers, and a finite number that overflows for reals, which may be rounded.
Tensor narrowed(const Tensor& tensor, at::ScalarType dtype);

/// The least and the greatest finite value of `dtype`.
Tensor lowest(at::ScalarType dtype);
Tensor highest(at::ScalarType dtype);

/// The values of the integer `dtype` that are nearest to `tensor`, whose reals are whole or
/// infinite.
Tensor saturated(const Tensor& tensor, at::ScalarType dtype);

/// Integers as int64 in the same order, and the reverse. ATen has few kernels for the wide unsigned
/// types, and no other type holds all of uint64.
Tensor to_ordered(const Tensor& integers);
Tensor from_ordered(const Tensor& ordered, at::ScalarType dtype);

/// `tensor`, or its values as doubles if it has one of those types.
Tensor computable(const Tensor& tensor);

}  // namespace tensorgrove
