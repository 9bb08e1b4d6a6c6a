#include "tensorgrove/specs/box.h"

#include <ATen/Dispatch_v2.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>
#include <c10/core/DefaultDtype.h>

#include <cmath>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/draw.h"

namespace tensorgrove {
namespace {

using Side = BoxSpec::Side;

Tensor extreme(Side side, at::ScalarType dtype) {
  Tensor result = at::empty({}, c10::toRealValueType(dtype));
  AT_DISPATCH_V2(result.scalar_type(), "extreme", AT_WRAP([&] {
                   using Limits = std::numeric_limits<scalar_t>;
                   *result.mutable_data_ptr<scalar_t>() =
                       side == Side::Low ? Limits::lowest() : Limits::max();
                 }),
                 AT_EXPAND(AT_ALL_TYPES), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), at::kBool,
                 at::kHalf, at::kBFloat16);
  return result.to(dtype);
}

/// ATen has few kernels for the wide unsigned types, so they are compared in another.
Tensor comparable(const Tensor& tensor) {
  if (!c10::isBarebonesUnsignedType(tensor.scalar_type())) return tensor;
  return tensor.to(tensor.scalar_type() == at::kUInt64 ? at::kDouble : at::kLong);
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
  low_ = as_bound("low", low);
  set_bounds({}, high);
}

bool BoxSpec::fits(const Tensor& bound) const {
  return !bound.defined() || (std::cmp_less_equal(bound.dim(), shape_.size()) &&
                              broadcasts_to(bound.sym_sizes(), to_shape(shape_after())));
}

void BoxSpec::check_fits(const char* name, const Tensor& bound) const {
  if (fits(bound)) return;
  fail(ErrorKind::Runtime, "the bound ", name, " has shape ", bound.sizes(),
       ", which does not broadcast to ", c10::IntArrayRef(shape_));
}

void BoxSpec::check_proposals() const {
  check_fits("space.low", proposed_low_);
  check_fits("space.high", proposed_high_);
}

Tensor BoxSpec::as_bound(const char* name, const Tensor& bound) const {
  check_fits(name, bound);
  Tensor cast = bound.detach().to(options());
  if (!is_continuous() && bound.is_floating_point()) {
    // Casting a real that is out of range, such as infinity, gives an arbitrary integer.
    const Tensor real = bound.detach().to(cast.device(), at::kDouble);
    const Tensor least = extreme(Side::Low, scalar_type());
    const Tensor most = extreme(Side::High, scalar_type());
    cast = at::where(real.le(least.to(at::kDouble)), least,
                     at::where(real.ge(most.to(at::kDouble)), most, cast));
  }
  return cast.expand(shape_after()).clone(at::MemoryFormat::Contiguous);
}

void BoxSpec::set_bounds(const Tensor& low, const Tensor& high) {
  if (!is_bounded()) fail(ErrorKind::Type, "an Unbounded spec has no bounds to set");
  Tensor new_low = low.defined() ? as_bound("low", low) : low_;
  high_ = high.defined() ? as_bound("high", high) : high_;
  low_ = std::move(new_low);
  if (low.defined()) proposed_low_.reset();
  if (high.defined()) proposed_high_.reset();
}

void BoxSpec::propose_bound(Side side, const Tensor& bound) {
  const bool is_low = side == Side::Low;
  if (is_frozen() || (is_bounded() && fits(bound)))
    set_bounds(is_low ? bound : Tensor(), is_low ? Tensor() : bound);
  if (!is_frozen()) (is_low ? proposed_low_ : proposed_high_) = bound.detach().clone();
}

Tensor BoxSpec::proposed_bound(Side side) const {
  const Tensor& bound = side == Side::Low ? proposed_low_ : proposed_high_;
  if (bound.defined() && bound.dim() > 0 && bound.sizes() != c10::IntArrayRef(shape_after()))
    return bound;
  return side == Side::Low ? low() : high();
}

void BoxSpec::refit(c10::IntArrayRef shape, const SpecOptions& options) {
  const bool is_resized = shape != c10::IntArrayRef(shape_);
  const auto source = [&](const Tensor& own, const Tensor& proposed) {
    if (!is_bounded()) return own;
    if (proposed.defined() && (is_resized || fits(proposed))) return proposed;
    const bool is_uniform = own.numel() > 0 && own.eq(own.flatten()[0]).all().is_nonzero();
    return is_uniform ? own.flatten()[0] : own;
  };
  const BoxSpec fitted(source(low_, proposed_low_), source(high_, proposed_high_), shape, options);
  low_ = fitted.low_;
  high_ = fitted.high_;
  for (Tensor* proposed : {&proposed_low_, &proposed_high_}) {
    if (is_resized && !is_bounded()) proposed->reset();
  }
}

bool BoxSpec::is_continuous() const {
  return !c10::isIntegralType(scalar_type(), /*includeBool=*/true);
}

Tensor BoxSpec::low() const {
  return is_bounded() ? low_
                      : extreme(Side::Low, scalar_type()).to(options()).expand(shape_after());
}

Tensor BoxSpec::high() const {
  return is_bounded() ? high_
                      : extreme(Side::High, scalar_type()).to(options()).expand(shape_after());
}

std::string_view BoxSpec::class_name() const {
  if (is_bounded()) return is_continuous() ? "BoundedContinuous" : "BoundedDiscrete";
  return is_continuous() ? "UnboundedContinuous" : "UnboundedDiscrete";
}

bool BoxSpec::rand_into(std::byte* out, int64_t count) const {
  // The bounds are handed out, so they may have been changed in place in any way.
  const auto is_usable = [&](const Tensor& bound) {
    return bound.defined() && leaf::is_cpu_memory(bound) && bound.is_contiguous() &&
           bound.scalar_type() == scalar_type() && bound.numel() == c10::multiply_integers(shape_);
  };
  check_proposals();
  if (!is_usable(low_) || !is_usable(high_)) return false;
  if (scalar_type() == at::kFloat) return uniform_into<float>(out, count, low_, high_);
  return scalar_type() == at::kDouble && uniform_into<double>(out, count, low_, high_);
}

Value BoxSpec::rand(c10::IntArrayRef lead) const {
  check_proposals();
  const c10::DimVector sizes = shape_after(lead);
  if (!is_continuous()) return rand_integer(sizes);
  if (!is_bounded()) return at::randn(sizes, options());
  const Tensor sample = rand_directly(lead);
  return sample.defined() ? sample : rand_real(sizes);
}

Tensor BoxSpec::rand_real(c10::IntArrayRef sizes) const {
  const Tensor unit = at::rand(sizes, options());
  const Tensor width = high_.sub(low_);
  Tensor sample = unit.mul(width).add(low_).minimum(high_);
  if (width.isfinite().all().is_nonzero()) return sample;

  const Tensor has_low = low_.isfinite();
  const Tensor has_high = high_.isfinite();
  const Tensor tail = at::empty(sizes, options()).exponential_();
  const Tensor very_wide = low_.mul(unit.neg().add(1)).add(high_.mul(unit)).clamp(low_, high_);
  const Tensor other = at::where(has_low, at::where(has_high, very_wide, low_.add(tail)),
                                 at::where(has_high, high_.sub(tail), at::randn(sizes, options())));
  return at::where(width.isfinite(), sample, other);
}

Tensor BoxSpec::rand_integer(c10::IntArrayRef sizes) const {
  // The offset is drawn as a double but added as an integer, so large bounds stay exact.
  constexpr double kWidest = 0x1p62;
  const Tensor least = low().to(at::kLong);
  const Tensor most = high().to(at::kLong);
  const Tensor rough = high().to(at::kDouble).sub(low().to(at::kDouble));
  const Tensor span = at::where(rough.lt(kWidest), most.sub(least), static_cast<int64_t>(kWidest));
  const Tensor unit = at::rand(sizes, options().dtype(at::kDouble));
  return least.add(unit.mul(span.add(1)).to(at::kLong).minimum(span)).to(scalar_type());
}

bool BoxSpec::is_in(const Value& value) const {
  check_proposals();
  if (!has_form(value)) return false;
  if (!is_bounded()) return true;
  const Tensor tensor = comparable(value.tensor());
  const at::Device device = tensor.device();
  return tensor.ge(comparable(low_).to(device))
      .logical_and(tensor.le(comparable(high_).to(device)))
      .all()
      .is_nonzero();
}

Value BoxSpec::project(const Value& value) const {
  check_proposals();
  Tensor tensor = comparable(fitting_tensor("project", value));
  if (!is_continuous() && tensor.is_floating_point()) tensor = tensor.round();
  if (!is_bounded()) return tensor.to(scalar_type());
  const at::Device device = tensor.device();
  return tensor.maximum(comparable(low_).to(device))
      .minimum(comparable(high_).to(device))
      .to(scalar_type());
}

TensorDict BoxSpec::parameters() const {
  check_proposals();
  TensorDict parameters = make_node({.batch = to_shape(shape_after())});
  if (is_bounded()) set(set(parameters, "low", low_), "high", high_);
  return parameters;
}

Ref<Spec> BoxSpec::rebuilt(const TensorDict& parameters,
                           const leaf::Destination& destination) const {
  return make_ref<BoxSpec>(parameters.get("low").tensor(), parameters.get("high").tensor(),
                           as_dynamic_as_this(pinned(parameters.batch_size())),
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
  return make_ref<BoxSpec>(at::scalar_tensor(low, at::kDouble),
                           at::scalar_tensor(high, at::kDouble), shape, options);
}

Ref<BoxSpec> unbounded(c10::IntArrayRef shape, const SpecOptions& options) {
  return make_ref<BoxSpec>(Tensor(), Tensor(), shape, options);
}

}  // namespace tensorgrove
