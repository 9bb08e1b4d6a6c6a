#pragma once

#include "tensorgrove/core/node.h"

/// Arithmetic on entries of any dtype, without silent overflow.
namespace tensorgrove::transforms {

/// `tensor.to(dtype)`, but a number outside the range of an integer type or of float16 is an
/// error. `name` is the transform's.
Tensor checked_cast(const char* name, const Tensor& tensor, at::ScalarType dtype);

/// The same for the bound of a spec, which becomes the nearest value in range.
Tensor bound_cast(const Tensor& bound, at::ScalarType dtype);

/// The fill `value` in the dtype and on the device of `like`. Throws, naming the `setting`, if that
/// is an integer dtype which cannot hold it exactly.
Tensor filler_for(const char* name, const char* setting, const at::Scalar& value,
                  const Tensor& like);

/// Integers as floating-point numbers, exact up to 2**53. Other tensors are unchanged.
Tensor as_real(const Tensor& tensor);

/// The dtype of `tensor` if that is floating-point, and else torch's default.
at::ScalarType real_dtype(const Tensor& tensor);

/// The dtype in which many values of `dtype` are added up.
at::ScalarType sum_dtype(at::ScalarType dtype);
/// `tensor` in that dtype.
inline Tensor summable(const Tensor& tensor) {
  const at::ScalarType dtype = sum_dtype(tensor.scalar_type());
  return dtype == tensor.scalar_type() ? tensor : tensor.to(dtype);
}

/// The smallest dtype that has the range of both.
at::ScalarType common_dtype(at::ScalarType one, at::ScalarType other);

/// `minimum` and `maximum`, also for the wide unsigned types.
Tensor lesser(const Tensor& one, const Tensor& other);
Tensor greater(const Tensor& one, const Tensor& other);

}  // namespace tensorgrove::transforms
