#include "tensorgrove/specs/narrowing.h"

#include <ATen/Dispatch_v2.h>

#include <limits>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/narrowing.h"
#include "tensorgrove/specs/tracing.h"

namespace tensorgrove {
namespace {

Tensor extreme(bool is_low, at::ScalarType dtype) {
  const OutsideTrace outside;
  const Tensor result = aten::empty({}, c10::toRealValueType(dtype));
  AT_DISPATCH_V2(result.scalar_type(), "extreme", AT_WRAP([&] {
                   using Limits = std::numeric_limits<scalar_t>;
                   *result.mutable_data_ptr<scalar_t>() = is_low ? Limits::lowest() : Limits::max();
                 }),
                 AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), at::kBool,
                 at::kHalf, at::kBFloat16);
  return result.to(dtype);
}

bool is_whole(at::ScalarType dtype) { return c10::isIntegralType(dtype, /*includeBool=*/true); }

}  // namespace

Tensor lowest(at::ScalarType dtype) { return extreme(/*is_low=*/true, dtype); }

Tensor highest(at::ScalarType dtype) { return extreme(/*is_low=*/false, dtype); }

Tensor narrowed(const Tensor& tensor, at::ScalarType dtype) {
  const at::ScalarType from = tensor.scalar_type();
  if (from == dtype || tensor.is_meta()) return tensor.to(dtype);
  if (tensor.is_complex() && !c10::isComplexType(dtype)) return {};
  // Integers may be rounded to floats here, unlike in a container. Only float16 can overflow.
  const bool may_round = is_whole(from) && !is_whole(dtype);
  const bool fits = (may_round && dtype != at::kHalf) ||
                    leaf::holds(leaf::Router(), dtype, may_round ? tensor.to(at::kDouble) : tensor);
  return fits ? tensor.to(dtype) : Tensor();
}

Tensor saturated(const Tensor& tensor, at::ScalarType dtype) {
  if (tensor.scalar_type() == dtype) return tensor;
  if (!is_whole(tensor.scalar_type())) {
    const Tensor real = tensor.to(at::kDouble);
    const Tensor least = lowest(dtype);
    const Tensor most = highest(dtype);
    const Tensor is_under = real.le(least.to(at::kDouble));
    const Tensor is_over = real.ge(most.to(at::kDouble));
    const Tensor inside = to_ordered(real.masked_fill(is_under.logical_or(is_over), 0).to(dtype));
    return from_ordered(
        aten::where(is_under, to_ordered(least), aten::where(is_over, to_ordered(most), inside)),
        dtype);
  }
  Tensor whole = tensor.to(at::kLong);
  if (tensor.scalar_type() == at::kUInt64) whole = whole.masked_fill(whole.lt(0), INT64_MAX);
  if (dtype == at::kUInt64) return whole.clamp_min(0).to(dtype);
  return whole.clamp(to_ordered(lowest(dtype)).item(), to_ordered(highest(dtype)).item()).to(dtype);
}

Tensor to_ordered(const Tensor& integers) {
  const Tensor bits = integers.to(at::kLong);
  return integers.scalar_type() == at::kUInt64 ? bits.bitwise_xor(INT64_MIN) : bits;
}

Tensor from_ordered(const Tensor& ordered, at::ScalarType dtype) {
  return (dtype == at::kUInt64 ? ordered.bitwise_xor(INT64_MIN) : ordered).to(dtype);
}

Tensor computable(const Tensor& tensor) {
  return c10::isBarebonesUnsignedType(tensor.scalar_type()) ? tensor.to(at::kDouble) : tensor;
}

}  // namespace tensorgrove
