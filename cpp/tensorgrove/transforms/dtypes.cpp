#include "tensorgrove/transforms/dtypes.h"

#include <ATen/core/Formatting.h>
#include <c10/core/DefaultDtype.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/specs/narrowing.h"

namespace tensorgrove::transforms {
namespace {

bool is_integer(at::ScalarType dtype) { return c10::isIntegralType(dtype, /*includeBool=*/false); }

Tensor truncated(const Tensor& tensor) {
  return tensor.is_floating_point() ? tensor.trunc() : tensor;
}

/// A type that torch can compute with, and that has the range of `dtype`.
at::ScalarType supported(at::ScalarType dtype) {
  if (!c10::isBarebonesUnsignedType(dtype)) return dtype;
  return dtype == at::kUInt16 ? at::kInt : dtype == at::kUInt32 ? at::kLong : at::kDouble;
}

}  // namespace

Tensor checked_cast(const char* name, const Tensor& tensor, at::ScalarType dtype) {
  if (!is_integer(dtype) && dtype != at::kHalf) return tensor.to(dtype);
  Tensor result = narrowed(is_integer(dtype) ? truncated(tensor) : tensor, dtype);
  if (!result.defined())
    fail(ErrorKind::Value, name, ": a value of ", dtype_name(tensor.scalar_type()),
         " lies outside the range of ", dtype_name(dtype));
  return result;
}

Tensor bound_cast(const Tensor& bound, at::ScalarType dtype) {
  return is_integer(dtype) ? saturated(truncated(bound), dtype) : bound.to(dtype);
}

Tensor filler_for(const char* name, const char* setting, const at::Scalar& value,
                  const Tensor& like) {
  const at::ScalarType dtype = like.scalar_type();
  if (!c10::isIntegralType(dtype, /*includeBool=*/true)) return like.new_full({}, value);
  const Tensor result = narrowed(aten::scalar_tensor(value, value.type()), dtype);
  if (!result.defined())
    fail(ErrorKind::Value, name, ": ", setting, " is ", value, ", which is no value of ",
         dtype_name(dtype));
  return leaf::upload(result, like.device());
}

Tensor as_real(const Tensor& tensor) {
  if (!c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true)) return tensor;
  const bool is_narrow =
      tensor.element_size() <= 2 && c10::get_default_dtype_as_scalartype() != at::kDouble;
  return tensor.to(is_narrow ? at::kFloat : at::kDouble);
}

at::ScalarType real_dtype(const Tensor& tensor) {
  return tensor.is_floating_point() ? tensor.scalar_type() : c10::get_default_dtype_as_scalartype();
}

at::ScalarType sum_dtype(at::ScalarType dtype) {
  if (c10::isReducedFloatingType(dtype)) return at::kFloat;
  if (dtype == at::kUInt64) return at::kDouble;
  return c10::isIntegralType(dtype, /*includeBool=*/true) ? at::kLong : dtype;
}

at::ScalarType common_dtype(at::ScalarType one, at::ScalarType other) {
  if (one == other) return one;
  const at::ScalarType dtype = c10::promoteTypes(supported(one), supported(other));
  const auto is_wide = [](at::ScalarType own) {
    return is_integer(own) && c10::elementSize(own) > 1;
  };
  return c10::isReducedFloatingType(dtype) && (is_wide(one) || is_wide(other)) ? at::kFloat : dtype;
}

Tensor lesser(const Tensor& one, const Tensor& other) {
  if (!c10::isBarebonesUnsignedType(one.scalar_type())) return one.minimum(other);
  return from_ordered(to_ordered(one).minimum(to_ordered(other)), one.scalar_type());
}

Tensor greater(const Tensor& one, const Tensor& other) {
  if (!c10::isBarebonesUnsignedType(one.scalar_type())) return one.maximum(other);
  return from_ordered(to_ordered(one).maximum(to_ordered(other)), one.scalar_type());
}

}  // namespace tensorgrove::transforms
