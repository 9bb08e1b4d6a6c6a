#include "tensorgrove/leaf/narrowing.h"

#include <ATen/Dispatch.h>
#include <ATen/core/Formatting.h>
#include <ATen/ops/_assert_async_ops.h>
#include <ATen/ops/_is_all_true_ops.h>
#include <ATen/ops/imag_ops.h>
#include <ATen/ops/real_ops.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <iomanip>
#include <limits>
#include <span>
#include <sstream>

namespace tensorgrove::leaf {
namespace {

constexpr const char* kAdvice = ". Cast the value, or give the entry a wider dtype.";

/// The real numbers that a dtype can represent.
struct Range {
  bool is_integral;
  /// The bounds, for an integral type.
  int64_t least = 0;
  uint64_t most = 0;
  /// The number of significant bits.
  int digits;
  /// The least magnitude that is too large.
  double limit;

  bool holds(double value) const {
    if (!is_integral) return std::abs(value) < limit || !std::isfinite(value);
    return value >= static_cast<double>(least) && value < limit && std::trunc(value) == value;
  }
  bool holds(uint64_t value) const {
    if (is_integral) return value <= most;
    const int bits = 64 - std::countl_zero(value) - std::countr_zero(value);
    return bits <= digits && static_cast<double>(value) < limit;
  }
  bool holds(int64_t value) const {
    const auto bits = static_cast<uint64_t>(value);
    if (value >= 0) return holds(bits);
    return is_integral ? value >= least : holds(0 - bits);
  }
  bool holds(const Range& other) const {
    if (!other.is_integral) return !is_integral && std::ilogb(limit) >= std::ilogb(other.limit);
    return digits >= other.digits && (!is_integral || least <= other.least);
  }
};

template <class T>
Range range_of() {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    return {.is_integral = true,
            .least = Limits::min(),
            .most = Limits::max(),
            .digits = Limits::digits,
            .limit = std::ldexp(1.0, Limits::digits)};
  } else {
    const auto largest = static_cast<double>(Limits::max());
    return {.is_integral = false,
            .digits = Limits::digits,
            .limit = largest + std::ldexp(1.0, std::ilogb(largest) - Limits::digits)};
  }
}

/// The range of `dtype`, or of its components if complex. Nothing if it is quantised or packed.
std::optional<Range> range_of(at::ScalarType dtype) {
  switch (c10::toRealValueType(dtype)) {
#define TENSORGROVE_CASE(Type, Name) \
  case at::ScalarType::Name:         \
    return range_of<Type>();
    AT_FORALL_SCALAR_TYPES_AND7(Bool, Half, BFloat16, Float8_e5m2, Float8_e4m3fn, Float8_e5m2fnuz,
                                Float8_e4m3fnuz, TENSORGROVE_CASE)
    TENSORGROVE_CASE(uint16_t, UInt16)
    TENSORGROVE_CASE(uint32_t, UInt32)
    TENSORGROVE_CASE(uint64_t, UInt64)
#undef TENSORGROVE_CASE
    default:
      return std::nullopt;
  }
}

template <class Number>
void check_number(at::ScalarType dtype, const Range& range, Number number) {
  if (range.holds(number)) return;
  std::ostringstream text;
  text << std::setprecision(std::numeric_limits<double>::digits10) << number;
  TORCH_CHECK(false, dtype_name(dtype), " cannot hold ", text.view(), kAdvice);
}

bool is_read_directly(const Router& router, const Tensor& values) {
  const at::ScalarType given = values.scalar_type();
  return router.direct(values) && values.is_contiguous() &&
         (given == at::kFloat || given == at::kDouble || given == at::kInt || given == at::kLong);
}

/// The first of `values` that is not in `range`.
std::optional<at::Scalar> first_out_of_range(const Range& range, const Tensor& values) {
  return AT_DISPATCH_ALL_TYPES(values.scalar_type(), "check_holds", [&] {
    using Wide = std::conditional_t<std::is_integral_v<scalar_t>, int64_t, double>;
    const std::span numbers(reinterpret_cast<const scalar_t*>(bytes(values)), values.numel());
    const auto outlier =
        std::ranges::find_if(numbers, [&](Wide number) { return !range.holds(number); });
    return outlier != numbers.end() ? std::optional<at::Scalar>(Wide{*outlier}) : std::nullopt;
  });
}

/// For each of the real `values`, whether `dtype` holds it.
Tensor which_fit(at::ScalarType dtype, const Range& range, const Tensor& values) {
  const Tensor wide = values.to(at::kDouble);
  if (range.is_integral && !values.is_floating_point())
    return values.to(dtype).to(at::kDouble).eq(wide);
  if (range.is_integral) {
    return wide.ge(static_cast<double>(range.least))
        .logical_and(wide.lt(range.limit))
        .logical_and(wide.trunc().eq(wide));
  }
  const Tensor is_small = wide.abs().lt(range.limit);
  if (values.is_floating_point()) return is_small.logical_or(wide.isfinite().logical_not());
  const Tensor back = values.to(c10::toRealValueType(dtype)).to(values.scalar_type());
  return is_small.logical_and(back.eq(values));
}

template <class Stream>
bool is_capturing(const Stream& stream) {
  if constexpr (requires { stream.is_capturing(); }) return stream.is_capturing();
  return false;
}

/// Whether operators on `tensor` go into a graph, so that its values cannot be read.
bool is_recorded(const Tensor& tensor) {
  using Key = c10::impl::TorchDispatchModeKey;
  const auto is_on = [](Key key) {
    return c10::impl::TorchDispatchModeTLS::get_mode(key).has_value();
  };
  if (tensor.is_meta() || is_on(Key::FAKE) || is_on(Key::PROXY)) return true;
  return tensor.is_cuda() &&
         is_capturing(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(tensor.device()));
}

void require_all(const Tensor& flags, at::ScalarType dtype, at::ScalarType given) {
  const auto message = [&] {
    return c10::str(dtype_name(dtype), " cannot hold some of the ", dtype_name(given), " values",
                    kAdvice);
  };
  // Under vmap, only `_is_all_true` also reduces over the mapped dimensions.
  const bool is_mapped =
      c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
  const Tensor all_fit = is_mapped ? at::_ops::_is_all_true::call(flags) : flags.all();
  if (is_recorded(flags)) return at::_ops::_assert_async_msg::call(all_fit, message());
  TORCH_CHECK(all_fit.is_nonzero(), message());
}

/// The numbers in `tensor`, as a strided tensor.
Tensor stored_values(const Tensor& tensor) {
  if (tensor.is_sparse()) return tensor.coalesce().values();
  return tensor.is_nested() || tensor.is_sparse_csr() ? tensor.values() : tensor;
}

bool drops_imaginary(at::ScalarType dtype, at::ScalarType given) {
  return c10::isComplexType(given) && !c10::isComplexType(dtype);
}

/// The range of `dtype`, unless that holds every value of `given`.
std::optional<Range> range_to_check(at::ScalarType dtype, at::ScalarType given) {
  if (given == dtype) return std::nullopt;
  const std::optional<Range> range = range_of(dtype);
  const std::optional<Range> own = range_of(given);
  return !range || !own || (range->holds(*own) && !drops_imaginary(dtype, given)) ? std::nullopt
                                                                                  : range;
}

Tensor flags_of(at::ScalarType dtype, const Range& range, const Tensor& values) {
  const c10::NoGradGuard no_grad;
  const Tensor numbers = stored_values(values);
  Tensor flags = which_fit(dtype, range, at::_ops::real::call(numbers));
  if (!numbers.is_complex()) return flags;
  const Tensor part = at::_ops::imag::call(numbers);
  return flags.logical_and(
      drops_imaginary(dtype, values.scalar_type()) ? part.eq(0) : which_fit(dtype, range, part));
}

}  // namespace

void check_holds(const Router& router, at::ScalarType dtype, const Tensor& values) {
  const std::optional<Range> range = range_to_check(dtype, values.scalar_type());
  if (!range) return;
  if (!is_read_directly(router, values))
    return require_all(flags_of(dtype, *range, values), dtype, values.scalar_type());
  if (const std::optional<at::Scalar> outlier = first_out_of_range(*range, values))
    check_holds(dtype, *outlier);
}

bool holds(const Router& router, at::ScalarType dtype, const Tensor& values) {
  const std::optional<Range> range = range_to_check(dtype, values.scalar_type());
  if (!range) return true;
  return is_read_directly(router, values) ? !first_out_of_range(*range, values)
                                          : flags_of(dtype, *range, values).all().is_nonzero();
}

void check_holds(at::ScalarType dtype, const at::Scalar& number) {
  const std::optional<Range> range = range_of(dtype);
  if (!range || number.isSymbolic() || number.isBoolean()) return;
  if (number.type() == at::kUInt64) return check_number(dtype, *range, number.toUInt64());
  if (number.type() == at::kLong) return check_number(dtype, *range, number.toLong());
  const c10::complex<double> parts = number.toComplexDouble();
  TORCH_CHECK(parts.imag() == 0 || c10::isComplexType(dtype), dtype_name(dtype), " cannot hold ",
              number, kAdvice);
  check_number(dtype, *range, parts.real());
  check_number(dtype, *range, parts.imag());
}

}  // namespace tensorgrove::leaf
