#include "tensorgrove/specs/box.h"

#include <c10/core/DefaultDtype.h>

#include <cmath>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/draw.h"
#include "tensorgrove/specs/narrowing.h"
#include "tensorgrove/specs/tracing.h"

namespace tensorgrove {
namespace {

using Side = BoxSpec::Side;

/// `tensor` in a dtype that ATen can compare, in the same order.
Tensor comparable(const Tensor& tensor) {
  return c10::isBarebonesUnsignedType(tensor.scalar_type()) ? to_ordered(tensor) : tensor;
}

/// The tightest bound of the integer `dtype` that admits the same values as `bound`.
Tensor whole_bound(Side side, const Tensor& bound, at::ScalarType dtype) {
  if (bound.scalar_type() == dtype || bound.is_meta()) return bound.to(dtype);
  const bool is_low = side == Side::Low;
  const Tensor real = bound.to(at::kDouble);
  const Tensor admits_some =
      is_low ? real.le(highest(dtype).to(at::kDouble)) : real.ge(lowest(dtype).to(at::kDouble));
  if (!admits_some.all().is_nonzero()) {
    fail(ErrorKind::Value, "the bound ", is_low ? "low" : "high", " admits no value of ",
         dtype_name(dtype));
  }
  if (!bound.is_floating_point()) return saturated(bound, dtype);
  return saturated(is_low ? real.ceil() : real.floor(), dtype);
}

/// Uniform integers from zero to `span`. Both are the bits of a uint64.
Tensor draw_wide(const Tensor& span, c10::IntArrayRef sizes, bool is_whole_range) {
  Tensor mask = span;
  for (int shift = 1; shift < 64; shift *= 2)
    mask = mask.bitwise_or(mask.bitwise_right_shift(shift));
  const auto draw = [&]() -> Tensor {
    if (is_tracing()) {
      // FX cannot generate the code for `random_.from`, whose name is a keyword of Python.
      const auto half = [&] {
        return aten::randint(int64_t{UINT32_MAX} + 1, sizes, span.options());
      };
      const Tensor upper = half().bitwise_left_shift(32);
      return upper.bitwise_or(half()).bitwise_and(mask);
    }
    return aten::empty(sizes, span.options())
        .random_(INT64_MIN, std::optional<int64_t>())
        .bitwise_and(mask);
  };
  // At least half of all draws are within the span. A traced program cannot stop when all are, so
  // it makes enough rounds that a value is left over once in 2^64 times.
  constexpr int kTracedRounds = 64;
  Tensor offset = draw();
  for (int round = 1; !is_whole_range; ++round) {
    const Tensor is_over = offset.bitwise_xor(INT64_MIN).gt(span.bitwise_xor(INT64_MIN));
    if (is_tracing() && round == kTracedRounds) return aten::where(is_over, span, offset);
    if (!is_tracing() && !is_over.any().is_nonzero()) break;
    offset = aten::where(is_over, draw(), offset);
  }
  return offset;
}

/// Returns false if some interval is not finite.
template <class Real>
bool uniform_into(std::byte* out, int64_t samples, const Tensor& low, const Tensor& high) {
  const auto* from = reinterpret_cast<const Real*>(leaf::bytes(low));
  const auto* to = reinterpret_cast<const Real*>(leaf::bytes(high));
  const auto count = static_cast<size_t>(low.numel());
  for (size_t i = 0; i < count; ++i) {
    if (!std::isfinite(to[i] - from[i])) return false;
  }
  const std::span<Real> values(reinterpret_cast<Real*>(out), samples * count);
  draw::uniform(values);
  for (size_t start = 0; start < values.size(); start += count) {
    for (size_t i = 0; i < count; ++i) {
      Real& value = values[start + i];
      value = std::min((value * (to[i] - from[i])) + from[i], to[i]);
    }
  }
  return true;
}

}  // namespace

BoxSpec::BoxSpec(const Tensor& low, const Tensor& high, c10::IntArrayRef shape,
                 const SpecOptions& options)
    : Spec(shape, options.device.value_or(low.defined() ? low.device() : at::kCPU),
           options.dtype.value_or(c10::get_default_dtype_as_scalartype())) {
  if (low.defined() != high.defined()) fail(ErrorKind::Type, "Bounded: needs both low and high");
  if (!low.defined()) return;
  low_ = as_bound(Side::Low, low);
  set_bounds({}, high);
  const bool was_rounded = !is_continuous() && low.is_floating_point() && !low_.is_meta();
  if (was_rounded && comparable(low_).gt(comparable(high_)).any().is_nonzero()) {
    fail(ErrorKind::Value, "Bounded: no value of ", dtype_name(scalar_type()),
         " lies between low and high");
  }
}

bool BoxSpec::fits(const Tensor& bound) const {
  return !bound.defined() || (std::cmp_less_equal(bound.dim(), shape_.size()) &&
                              broadcasts_to(bound.sym_sizes(), to_shape(sample_shape())));
}

void BoxSpec::check_fits(const char* name, const Tensor& bound) const {
  if (fits(bound)) return;
  fail(ErrorKind::Runtime, "the bound ", name, " has shape ", bound.sizes(),
       ", which does not broadcast to ", c10::IntArrayRef(shape_));
}

void BoxSpec::check_pending_bounds() const {
  check_fits("space.low", pending_low_);
  check_fits("space.high", pending_high_);
}

Tensor BoxSpec::as_bound(Side side, const Tensor& bound) const {
  check_fits(side == Side::Low ? "low" : "high", bound);
  const Tensor cast =
      is_continuous() ? bound.detach() : whole_bound(side, bound.detach(), scalar_type());
  return cast.to(options()).expand(sample_shape()).clone(at::MemoryFormat::Contiguous);
}

void BoxSpec::set_bounds(const Tensor& low, const Tensor& high) {
  if (!is_bounded()) fail(ErrorKind::Type, "an Unbounded spec has no bounds to set");
  Tensor new_low = low.defined() ? as_bound(Side::Low, low) : low_;
  high_ = high.defined() ? as_bound(Side::High, high) : high_;
  low_ = std::move(new_low);
  ordinary_at_ = -1;
  if (low.defined()) pending_low_.reset();
  if (high.defined()) pending_high_.reset();
}

void BoxSpec::set_pending_bound(Side side, const Tensor& bound) {
  const bool is_low = side == Side::Low;
  if (is_frozen() || (is_bounded() && fits(bound)))
    set_bounds(is_low ? bound : Tensor(), is_low ? Tensor() : bound);
  if (!is_frozen()) (is_low ? pending_low_ : pending_high_) = bound.detach().clone();
}

Tensor BoxSpec::pending_bound(Side side) const {
  const Tensor& bound = side == Side::Low ? pending_low_ : pending_high_;
  if (bound.defined() && bound.dim() > 0 && bound.sizes() != c10::IntArrayRef(sample_shape()))
    return bound;
  return side == Side::Low ? low() : high();
}

void BoxSpec::refit(c10::IntArrayRef shape, const SpecOptions& options) {
  const bool is_resized = shape != c10::IntArrayRef(shape_);
  const auto source = [&](const Tensor& own, const Tensor& pending) {
    if (!is_bounded()) return own;
    if (pending.defined() && (is_resized || fits(pending))) return pending;
    const bool is_uniform = own.numel() > 0 && own.eq(own.flatten()[0]).all().is_nonzero();
    return is_uniform ? own.flatten()[0] : own;
  };
  const BoxSpec fitted(source(low_, pending_low_), source(high_, pending_high_), shape, options);
  low_ = fitted.low_;
  high_ = fitted.high_;
  ordinary_at_ = -1;
  for (Tensor* pending : {&pending_low_, &pending_high_}) {
    if (is_resized && !is_bounded()) pending->reset();
  }
}

bool BoxSpec::is_continuous() const {
  return !c10::isIntegralType(scalar_type(), /*includeBool=*/true);
}

Tensor BoxSpec::low() const {
  return is_bounded()
             ? low_
             : leaf::upload(lowest(scalar_type()), options().device()).expand(sample_shape());
}

Tensor BoxSpec::high() const {
  return is_bounded()
             ? high_
             : leaf::upload(highest(scalar_type()), options().device()).expand(sample_shape());
}

std::string_view BoxSpec::class_name() const {
  if (is_bounded()) return is_continuous() ? "BoundedContinuous" : "BoundedDiscrete";
  return is_continuous() ? "UnboundedContinuous" : "UnboundedDiscrete";
}

bool BoxSpec::rand_into(std::byte* out, int64_t count) const {
  // Users can get the bounds and change them in place, so their layout must be checked each time.
  const auto is_usable = [&](const Tensor& bound) {
    return bound.defined() && leaf::is_cpu_memory(bound) && bound.is_contiguous() &&
           bound.scalar_type() == scalar_type() && bound.numel() == c10::multiply_integers(shape_);
  };
  check_pending_bounds();
  if (!is_usable(low_) || !is_usable(high_)) return false;
  if (scalar_type() == at::kFloat) return uniform_into<float>(out, count, low_, high_);
  return scalar_type() == at::kDouble && uniform_into<double>(out, count, low_, high_);
}

Value BoxSpec::own_rand(c10::IntArrayRef lead) const {
  check_pending_bounds();
  const c10::DimVector sizes = sample_shape(lead);
  if (!is_continuous()) return rand_integer(sizes);
  if (!is_bounded()) return aten::randn(sizes, options());
  const Tensor sample = rand_directly(lead);
  return sample.defined() ? sample : rand_real(sizes);
}

bool BoxSpec::are_ordinary(c10::function_ref<bool()> test) const {
  if (!is_on_accelerator(low_) || low_.is_inference() || high_.is_inference()) return test();
  const int64_t version = low_._version() + high_._version();
  if (ordinary_at_ != version && test()) ordinary_at_ = version;
  return ordinary_at_ == version;
}

Tensor BoxSpec::rand_real(c10::IntArrayRef sizes) const {
  const Tensor unit = aten::rand(sizes, options());
  const Tensor width = high_.sub(low_);
  Tensor sample = unit.mul(width).add(low_).minimum(high_);
  const auto is_finite = [&, is_traced_width = is_traced(width)] {
    const OutsideTrace outside;
    return (is_traced_width ? high_.sub(low_) : width).isfinite().all().is_nonzero();
  };
  if (!is_traced(low_) && !is_traced(high_) && are_ordinary(is_finite)) return sample;

  const Tensor has_low = low_.isfinite();
  const Tensor has_high = high_.isfinite();
  const Tensor tail = aten::empty(sizes, options()).exponential_();
  const Tensor very_wide = low_.mul(unit.neg().add(1)).add(high_.mul(unit)).clamp(low_, high_);
  const Tensor other =
      aten::where(has_low, aten::where(has_high, very_wide, low_.add(tail)),
                  aten::where(has_high, high_.sub(tail), aten::randn(sizes, options())));
  return aten::where(width.isfinite(), sample, other);
}

Tensor BoxSpec::rand_integer(c10::IntArrayRef sizes) const {
  // The offset is added as an integer, so large bounds stay exact. Sums wrap, as those of a uint64.
  const Tensor least = to_ordered(low());
  const Tensor span = to_ordered(high()).sub(least);
  // A double has too few digits to pick among more values than this.
  constexpr double kWidest = 0x1p53;
  const auto is_wide = [&] {
    if (c10::elementSize(scalar_type()) != sizeof(int64_t) || span.is_meta()) return false;
    if (is_traced(low_) || is_traced(high_) || (!is_bounded() && span.numel() > 0)) return true;
    return !are_ordinary([&] {
      const OutsideTrace outside;
      return !high().to(at::kDouble).sub(low().to(at::kDouble)).ge(kWidest).any().is_nonzero();
    });
  };
  const Tensor offset = is_wide() ? draw_wide(span, sizes, !is_bounded())
                                  : aten::rand(sizes, options().dtype(at::kDouble))
                                        .mul(span.add(1))
                                        .to(at::kLong)
                                        .minimum(span);
  return from_ordered(least.add(offset), scalar_type());
}

bool BoxSpec::own_is_in(const Value& value) const {
  check_pending_bounds();
  if (!has_form(value)) return false;
  if (!is_bounded()) return true;
  const Tensor tensor = comparable(value.tensor());
  const at::Device device = tensor.device();
  return tensor.ge(comparable(low_).to(device))
      .logical_and(tensor.le(comparable(high_).to(device)))
      .all()
      .is_nonzero();
}

Value BoxSpec::own_project(const Value& value) const {
  check_pending_bounds();
  const Tensor& given = fitting_tensor("project", value);
  const at::ScalarType type = scalar_type();
  // Cast first: the nearest value of the dtype leads to the nearest one within the bounds.
  Tensor tensor = is_continuous() ? given.to(type)
                  : given.is_floating_point()
                      ? saturated(given.nan_to_num(0, INFINITY, -INFINITY).round(), type)
                      : saturated(given, type);
  if (!is_bounded()) return tensor;
  const at::Device device = tensor.device();
  tensor =
      comparable(tensor).maximum(comparable(low_).to(device)).minimum(comparable(high_).to(device));
  return c10::isBarebonesUnsignedType(type) ? from_ordered(tensor, type) : tensor;
}

TensorDict BoxSpec::parameters() const {
  check_pending_bounds();
  TensorDict parameters = make_node({.batch = to_shape(sample_shape())});
  if (is_bounded()) set(set(parameters, "low", low_), "high", high_);
  return parameters;
}

Ref<Spec> BoxSpec::own_rebuilt(const TensorDict& parameters,
                               const leaf::Destination& destination) const {
  return make_ref<BoxSpec>(parameters.get("low").tensor(), parameters.get("high").tensor(),
                           with_dynamic_sizes(pinned(parameters.batch_size())),
                           options_at(destination));
}

std::string BoxSpec::repr() const {
  const std::string bound = c10::str("=Tensor(shape=torch.Size(", c10::IntArrayRef(shape_),
                                     "), device=", options().device(), ", dtype=torch.",
                                     dtype_name(scalar_type()), ", contiguous=True)");
  return describe(indented("ContinuousBox(\nlow" + bound + ",\nhigh" + bound + ")"),
                  is_continuous() ? "continuous" : "discrete");
}

Ref<BoxSpec> bounded(const Tensor& low, const Tensor& high, std::optional<c10::IntArrayRef> shape,
                     const SpecOptions& options) {
  if (shape) return make_ref<BoxSpec>(low, high, *shape, options);
  if (low.dim() == 0 && high.dim() == 0) {
    fail(ErrorKind::Runtime, "Bounded: with scalar bounds the shape must be given");
  }
  return make_ref<BoxSpec>(low, high, at::infer_size_dimvector(low.sizes(), high.sizes()), options);
}

Ref<BoxSpec> bounded(double low, double high, c10::IntArrayRef shape, const SpecOptions& options) {
  return make_ref<BoxSpec>(aten::scalar_tensor(low, at::kDouble),
                           aten::scalar_tensor(high, at::kDouble), shape, options);
}

Ref<BoxSpec> unbounded(c10::IntArrayRef shape, const SpecOptions& options) {
  return make_ref<BoxSpec>(Tensor(), Tensor(), shape, options);
}

}  // namespace tensorgrove
