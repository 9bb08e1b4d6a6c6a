#include "tensorgrove/transforms/values.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/kernels.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/narrowing.h"
#include "tensorgrove/specs/transform.h"
#include "tensorgrove/transforms/dtypes.h"
#include "tensorgrove/transforms/mapping.h"

namespace tensorgrove::transforms {
namespace {

Tensor on_device_of(const Tensor& constant, const Tensor& tensor) {
  return constant.defined() ? leaf::upload(constant, tensor.device()) : constant;
}

/// `result`, which was computed from `as_real(x)` and two constants, in its final dtype. As in
/// torch, a constant can promote it only if it has dimensions.
Tensor as_result(Tensor result, const Tensor& x, const Tensor& one, const Tensor& other) {
  if (result.is_complex() || (x.is_floating_point() && x.dim() > 0)) return result;
  at::ScalarType dtype = real_dtype(x);
  for (const Tensor* constant : {&one, &other}) {
    if (constant->defined() && constant->dim() > 0)
      dtype = common_dtype(dtype, constant->scalar_type());
  }
  return result.to(dtype);
}

Tensor clamped(const Tensor& x, const Tensor& low, const Tensor& high) {
  if (!low.defined()) return x.clamp_max(high);
  return high.defined() ? x.clamp(low, high) : x.clamp_min(low);
}

/// Whether `tensor` holds integers, or is undefined.
bool is_whole(const Tensor& tensor) {
  return !tensor.defined() || c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false);
}

Tensor clamped_integers(const char* name, const Tensor& x, const Tensor& low, const Tensor& high) {
  const at::ScalarType dtype = x.scalar_type();
  // A lower bound above the dtype's range, or an upper one below it, leaves no valid result.
  if (low.defined()) checked_cast(name, greater(low, low.new_zeros({})), dtype);
  if (high.defined()) checked_cast(name, lesser(high, high.new_zeros({})), dtype);
  const auto ordered = [&](const Tensor& bound) {
    return bound.defined() ? to_ordered(bound_cast(bound, dtype)) : bound;
  };
  return from_ordered(clamped(to_ordered(x), ordered(low), ordered(high)), dtype);
}

constexpr const char* kCastName = "DTypeCastTransform";

Ref<Spec> cast_spec(const Ref<Spec>& spec, at::ScalarType from, at::ScalarType to) {
  if (spec->dtype() != from)
    fail(ErrorKind::Type, kCastName, ": expected a spec of ", dtype_name(from), ", got\n",
         spec->repr());
  const auto* box = dynamic_cast<const BoxSpec*>(spec.get());
  if (box == nullptr || !box->is_bounded() || spec->is_dynamic())
    return tensorgrove::to(spec, {.dtype = to});
  if (to == at::kBool) return unbounded(spec->shape(), {.dtype = to, .device = spec->device()});
  return mapped_spec(spec, Effect::Monotone,
                     [&](const Tensor& bound) { return bound_cast(bound, to); });
}

Mapping::Rule cast_rule(at::ScalarType from, at::ScalarType to) {
  return {
      .apply = [=](const Context&, const Tensor& x) { return checked_cast(kCastName, x, to); },
      .invert = [=](const Context&, const Tensor& x) { return checked_cast(kCastName, x, from); },
      .spec = [=](const Ref<Spec>& spec) { return cast_spec(spec, from, to); },
      .is_pure = true};
}

/// Casts all entries of a dtype, which it finds in the parent's specs, or else in the data.
class CastAll final : public PureTransform {
 public:
  CastAll(at::ScalarType from, at::ScalarType to) : from_(from), to_(to) {}

  TensorDict call(const Context& context, TensorDict data) override {
    return context.parent != nullptr ? keyed(context).call(context, std::move(data))
                                     : cast(data, from_, to_);
  }
  TensorDict invert(const Context& context, TensorDict input) override {
    return context.parent != nullptr ? keyed(context).invert(context.tolerant(), std::move(input))
                                     : cast(input, to_, from_);
  }
  bool inverts() const override { return !keyed_ || keyed_->inverts(); }
  TensorDict forward(const Context& /*context*/, TensorDict data) override {
    return cast(data, from_, to_);
  }
  TensorDict replay(const Context& /*context*/, TensorDict rollout) override {
    return cast(rollout, from_, to_);
  }

  void transform_specs(const Context& context, EnvSpecs& specs) override {
    plan_.reset();
    keyed_.reset();
    dtype_cast_transform(from_, to_, keys_of_dtype(specs, from_))->transform_specs(context, specs);
  }

 private:
  static TensorDict cast(const TensorDict& data, at::ScalarType from, at::ScalarType to) {
    return update(data, apply(data, [&](const Tensor& tensor) {
                    return tensor.scalar_type() == from ? checked_cast(kCastName, tensor, to)
                                                        : tensor;
                  }));
  }

  Transform& keyed(const Context& context) {
    if (auto plan = context.parent->specs().plan(); plan != plan_) {
      keyed_ = dtype_cast_transform(from_, to_, keys_of_dtype(context.parent->specs(), from_));
      plan_ = std::move(plan);
    }
    return *keyed_;
  }

  at::ScalarType from_;
  at::ScalarType to_;
  std::shared_ptr<const StepPlan> plan_;
  TransformPtr keyed_;
};

class MoveAll final : public BorrowingTransform {
 public:
  MoveAll(at::Device device, std::optional<at::Device> origin) : device_(device), origin_(origin) {}

  TensorDict call(const Context& /*context*/, TensorDict data) override {
    return to(data, {.device = device_});
  }
  TensorDict invert(const Context& context, TensorDict input) override {
    return to(input,
              {.device = context.parent != nullptr
                             ? context.parent->specs().device().value_or(origin_.value_or(at::kCPU))
                             : origin_});
  }
  bool inverts() const override { return true; }
  TensorDict before_reset(const Context& context, TensorDict input) override {
    return input.defined() ? invert(context, std::move(input)) : input;
  }
  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    specs.set_device(device_);
  }

 private:
  at::Device device_;
  std::optional<at::Device> origin_;
};

/// Moves some entries. It clears the device of containers, which would else move them back.
class MoveSome final : public Mapping {
 public:
  using Mapping::Mapping;

  TensorDict call(const Context& context, TensorDict data) override {
    return Mapping::call(context, clear_device_(data));
  }
  TensorDict forward(const Context& context, TensorDict data) override {
    return Mapping::forward(context, clear_device_(data));
  }
  TensorDict invert(const Context& context, TensorDict input) override {
    // In TorchRL, a policy may give the entry under the environment's own key.
    for (size_t at = 0; at < keys().in_inv.size(); ++at) {
      if (!input.contains(keys().out_inv[at]) && input.contains(keys().in_inv[at]))
        set(clear_device_(input), keys().out_inv[at], input.at(keys().in_inv[at]));
    }
    return Mapping::invert(context, clear_device_(input));
  }
  void transform_specs(const Context& context, EnvSpecs& specs) override {
    specs.set_device(std::nullopt);
    Mapping::transform_specs(context, specs);
  }
};

TransformPtr affine(const char* name, const TransformKeys& keys, const Tensor& loc,
                    const Tensor& scale, bool standard_normal) {
  const bool is_set = loc.defined() && scale.defined();
  const auto function = [=](bool divides) -> Mapping::Function {
    return [=](const Context&, const Tensor& x) {
      if (!is_set)
        fail(ErrorKind::Runtime, name,
             " has no loc and scale yet. Give them, or call init_stats().");
      const Tensor real = as_real(x);
      using leaf::Kernel;
      const leaf::Router router;
      const auto by = [&](Kernel kernel, const Tensor& value, const Tensor& constant) {
        return leaf::combine(router, kernel, value, on_device_of(constant, x));
      };
      Tensor result = divides ? by(Kernel::Div, by(Kernel::Sub, real, loc), scale)
                              : by(Kernel::Add, by(Kernel::Mul, real, scale), loc);
      if (result.sym_numel() != x.sym_numel())
        fail(ErrorKind::Runtime, name, ": loc and scale have the shapes ", loc.sizes(), " and ",
             scale.sizes(), ", which do not fit a value of shape ", x.sym_sizes());
      return as_result(std::move(result), x, loc, scale);
    };
  };
  Mapping::Rule rule{
      .apply = function(standard_normal), .invert = function(!standard_normal), .is_pure = true};
  if (!is_set) {
    rule.spec = [](const Ref<Spec>& spec) {
      return mapped_spec(spec, Effect::Unknown, [](const Tensor& x) { return x.mul(1.0); });
    };
  }
  return make_mapping(name, keys, std::move(rule));
}

/// A mapping that limits outputs and inputs alike.
TransformPtr limiting(const char* name, const TransformKeys& keys,
                      const Mapping::Function& function) {
  return make_mapping(name, keys,
                      {.apply = function,
                       .invert = function,
                       .effect = Effect::Bounds,
                       .maps_input_specs = false,
                       .is_pure = true});
}

TransformPtr clip(const char* name, const TransformKeys& keys, const Constant& least,
                  const Constant& most) {
  if (!least.tensor.defined() && !most.tensor.defined())
    fail(ErrorKind::Type, name, " needs a lower bound, an upper one or both");
  if (least.number && most.number && *least.number > *most.number)
    fail(ErrorKind::Value, name, ": low is above high: ", *least.number, " and ", *most.number);
  return limiting(name, keys, [=](const Context&, const Tensor& x) {
    const Tensor low = on_device_of(least.tensor, x);
    const Tensor high = on_device_of(most.tensor, x);
    if (is_whole(x) && is_whole(low) && is_whole(high)) return clamped_integers(name, x, low, high);
    return as_result(clamped(as_real(x), low, high), x, low, high);
  });
}

}  // namespace

Constant::Constant(double value) : tensor(aten::scalar_tensor(value, at::kDouble)), number(value) {}

TransformPtr observation_norm(const TransformKeys& keys, const Constant& loc, const Constant& scale,
                              bool standard_normal) {
  return affine("ObservationNorm", keys, loc.tensor, scale.tensor, standard_normal);
}

TransformPtr reward_scaling(const Constant& loc, const Constant& scale, const TransformKeys& keys,
                            bool standard_normal) {
  return affine("RewardScaling", keys, loc.tensor, scale.tensor, standard_normal);
}

TransformPtr clip_transform(const TransformKeys& keys, const Constant& low, const Constant& high) {
  return clip("ClipTransform", keys, low, high);
}

TransformPtr reward_clipping(const Constant& low, const Constant& high, const TransformKeys& keys) {
  return clip("RewardClipping", keys, low, high);
}

TransformPtr sign_transform(const TransformKeys& keys) {
  return limiting("SignTransform", keys, [](const Context&, const Tensor& x) {
    return c10::isBarebonesUnsignedType(x.scalar_type()) ? x.ne(0).to(x.scalar_type()) : x.sign();
  });
}

TransformPtr linearise_rewards(const TransformKeys& keys, Tensor weights) {
  if (weights.defined() && weights.dim() > 1)
    fail(ErrorKind::Value, "LineariseRewards: the weights must be a vector, got shape ",
         weights.sizes());
  const auto weighted = [weights = std::move(weights)](const Tensor& x) {
    if (!weights.defined()) return x.is_floating_point() ? x : summable(x);
    if (x.dim() == 0 || x.size(-1) != weights.numel())
      fail(ErrorKind::Value, "LineariseRewards: ", weights.numel(),
           " weights do not fit rewards of shape ", x.sizes());
    const Tensor values = summable(x);
    if (!weights.is_floating_point()) return on_device_of(weights, x).mul(values);
    return on_device_of(weights, x).to(real_dtype(values)).mul(values);
  };
  const auto total = [](const Tensor& x) { return x.sum(-1, /*keepdim=*/true); };
  // A weight may be negative, so the two steps are not monotone together.
  const auto spec = [=](const Ref<Spec>& own) {
    return mapped_spec(mapped_spec(own, Effect::Monotone, weighted), Effect::Monotone, total);
  };
  return make_mapping("LineariseRewards", keys,
                      {.apply = [=](const Context&, const Tensor& x) { return total(weighted(x)); },
                       .spec = spec,
                       .is_pure = true});
}

TransformKeys keys_of_dtype(const EnvSpecs& specs, at::ScalarType dtype) {
  TransformKeys keys;
  for (const Role role : {Role::Observation, Role::Reward, Role::Action, Role::State}) {
    for (const auto& [key, spec] : specs.full(role)->specified_leaves()) {
      if (spec->dtype() == dtype && spec->class_name() != "NonTensor")
        (role == Role::Action || role == Role::State ? keys.in_inv : keys.in).push_back(key);
    }
  }
  return keys;
}

TransformPtr dtype_cast_transform(at::ScalarType from, at::ScalarType to,
                                  const std::optional<TransformKeys>& keys) {
  if (!keys) return std::make_shared<CastAll>(from, to);
  return make_mapping(kCastName, *keys, cast_rule(from, to));
}

TransformPtr device_cast_transform(at::Device device, std::optional<at::Device> origin,
                                   const TransformKeys& keys) {
  if (keys.in.empty() && keys.in_inv.empty()) return std::make_shared<MoveAll>(device, origin);
  const auto back = [=](const Context& context, const Tensor& x) {
    const auto own = context.parent != nullptr ? context.parent->specs().device() : std::nullopt;
    return x.to(own.value_or(origin.value_or(at::kCPU)));
  };
  return std::make_shared<MoveSome>(
      "DeviceCastTransform", keys,
      Mapping::Rule{.apply = [=](const Context&, const Tensor& x) { return x.to(device); },
                    .invert = back,
                    .spec = [=](const Ref<Spec>& spec) { return to(spec, {.device = device}); }});
}

}  // namespace tensorgrove::transforms
