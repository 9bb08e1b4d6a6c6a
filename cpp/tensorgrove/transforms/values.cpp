#include "tensorgrove/transforms/values.h"

#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/transform.h"
#include "tensorgrove/transforms/mapping.h"

namespace tensorgrove::transforms {
namespace {

Tensor beside(const Tensor& constant, const Tensor& tensor) {
  return !constant.defined() || constant.device() == tensor.device() ? constant
                                                                     : constant.to(tensor.device());
}

Mapping::Rule cast_rule(at::ScalarType from, at::ScalarType to) {
  return {.apply = [=](const Place&, const Tensor& tensor) { return tensor.to(to); },
          .invert = [=](const Place&, const Tensor& tensor) { return tensor.to(from); },
          .spec =
              [=](const Ref<Spec>& spec) {
                if (spec->dtype() != from)
                  fail(ErrorKind::Type, "DTypeCastTransform: expected a spec of ", dtype_name(from),
                       ", got\n", spec->repr());
                return tensorgrove::to(spec, {.dtype = to});
              }};
}

/// Finds its keys in the parent's specs, or else in the data.
class CastAll final : public Transform {
 public:
  CastAll(at::ScalarType from, at::ScalarType to) : from_(from), to_(to) {}

  TensorDict call(const Place& place, TensorDict data) override {
    return place.parent != nullptr ? keyed(place).call(place, std::move(data))
                                   : cast(data, from_, to_);
  }
  TensorDict invert(const Place& place, TensorDict input) override {
    return place.parent != nullptr ? keyed(place).invert(place.tolerant(), std::move(input))
                                   : cast(input, to_, from_);
  }
  bool inverts() const override { return !keyed_ || keyed_->inverts(); }
  TensorDict forward(const Place& /*place*/, TensorDict data) override {
    return cast(data, from_, to_);
  }
  TensorDict replay(const Place& /*place*/, TensorDict rollout) override {
    return cast(rollout, from_, to_);
  }

  void transform_specs(const Place& place, EnvSpecs& specs) override {
    plan_.reset();
    keyed_.reset();
    with_keys_of(specs)->transform_specs(place, specs);
  }

 private:
  static TensorDict cast(const TensorDict& data, at::ScalarType from, at::ScalarType to) {
    return update(data, apply(data, [&](const Tensor& tensor) {
                    return tensor.scalar_type() == from ? tensor.to(to) : tensor;
                  }));
  }

  std::shared_ptr<Mapping> with_keys_of(const EnvSpecs& specs) const {
    return std::make_shared<Mapping>("DTypeCastTransform", keys_of_dtype(specs, from_),
                                     cast_rule(from_, to_));
  }

  Mapping& keyed(const Place& place) {
    if (auto plan = place.parent->specs().plan(); plan != plan_) {
      keyed_ = with_keys_of(place.parent->specs());
      plan_ = std::move(plan);
    }
    return *keyed_;
  }

  at::ScalarType from_;
  at::ScalarType to_;
  std::shared_ptr<const StepPlan> plan_;
  std::shared_ptr<Mapping> keyed_;
};

class MoveAll final : public Transform {
 public:
  MoveAll(at::Device device, std::optional<at::Device> origin) : device_(device), origin_(origin) {}

  TensorDict call(const Place& /*place*/, TensorDict data) override {
    return to(data, {.device = device_});
  }
  TensorDict invert(const Place& place, TensorDict input) override {
    return to(input, {.device = place.parent != nullptr ? place.parent->specs().device().value_or(
                                                              origin_.value_or(at::kCPU))
                                                        : origin_});
  }
  bool inverts() const override { return true; }
  TensorDict before_reset(const Place& place, TensorDict input) override {
    return input.defined() ? invert(place, std::move(input)) : input;
  }
  void transform_specs(const Place& /*place*/, EnvSpecs& specs) override {
    specs.set_device(device_);
  }

 private:
  at::Device device_;
  std::optional<at::Device> origin_;
};

/// Containers lose their device, since their entries no longer share one.
class MoveSome final : public Mapping {
 public:
  using Mapping::Mapping;

  TensorDict call(const Place& place, TensorDict data) override {
    return Mapping::call(place, clear_device_(data));
  }
  TensorDict forward(const Place& place, TensorDict data) override {
    return Mapping::forward(place, clear_device_(data));
  }
  TensorDict invert(const Place& place, TensorDict input) override {
    return Mapping::invert(place, clear_device_(input));
  }
  void transform_specs(const Place& place, EnvSpecs& specs) override {
    specs.set_device(std::nullopt);
    Mapping::transform_specs(place, specs);
  }
};

}  // namespace

TransformPtr affine(std::string name, const TransformKeys& keys, const Tensor& loc,
                    const Tensor& scale, bool standard_normal) {
  const bool is_set = loc.defined() && scale.defined();
  const auto function = [=](bool divides) -> Mapping::Function {
    return [=](const Place&, const Tensor& x) {
      if (!is_set)
        fail(ErrorKind::Runtime, name,
             " has no loc and scale yet. Give them, or call init_stats().");
      return divides ? x.sub(beside(loc, x)).div(beside(scale, x))
                     : x.mul(beside(scale, x)).add(beside(loc, x));
    };
  };
  Mapping::Rule rule{.apply = function(standard_normal), .invert = function(!standard_normal)};
  if (!is_set) {
    rule.spec = [](const Ref<Spec>& spec) {
      return mapped_spec(spec, Effect::Unknown, [](const Tensor& x) { return x.mul(1.0); });
    };
  }
  return std::make_shared<Mapping>(std::move(name), keys, std::move(rule));
}

TransformPtr clip(std::string name, const TransformKeys& keys, Tensor low, Tensor high) {
  if (!low.defined() && !high.defined())
    fail(ErrorKind::Type, name, " needs a lower bound, an upper one or both");
  const auto function = [low = std::move(low), high = std::move(high)](const Place&,
                                                                       const Tensor& x) {
    if (!low.defined()) return x.clamp_max(beside(high, x));
    return high.defined() ? x.clamp(beside(low, x), beside(high, x)) : x.clamp_min(beside(low, x));
  };
  return std::make_shared<Mapping>(std::move(name), keys,
                                   Mapping::Rule{.apply = function,
                                                 .invert = function,
                                                 .effect = Effect::Bounds,
                                                 .maps_input_specs = false});
}

TransformPtr sign(const TransformKeys& keys) {
  const auto function = [](const Place&, const Tensor& x) { return x.sign(); };
  return std::make_shared<Mapping>("SignTransform", keys,
                                   Mapping::Rule{.apply = function,
                                                 .invert = function,
                                                 .effect = Effect::Bounds,
                                                 .maps_input_specs = false});
}

TransformPtr linearise_rewards(const TransformKeys& keys, Tensor weights) {
  if (weights.defined() && weights.dim() > 1)
    fail(ErrorKind::Value, "LineariseRewards: the weights must be a vector, got shape ",
         weights.sizes());
  const auto weighted = [weights = std::move(weights)](const Tensor& x) {
    if (!weights.defined()) return x;
    if (x.dim() == 0 || x.size(-1) != weights.numel())
      fail(ErrorKind::Value, "LineariseRewards: ", weights.numel(),
           " weights do not fit rewards of shape ", x.sizes());
    return beside(weights, x).mul(x);
  };
  const auto total = [](const Tensor& x) { return x.sum(-1, /*keepdim=*/true); };
  // A weight may be negative, so the two steps are not monotone together.
  const auto spec = [=](const Ref<Spec>& own) {
    return mapped_spec(mapped_spec(own, Effect::Monotone, weighted), Effect::Monotone, total);
  };
  return std::make_shared<Mapping>(
      "LineariseRewards", keys,
      Mapping::Rule{.apply = [=](const Place&, const Tensor& x) { return total(weighted(x)); },
                    .spec = spec});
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

TransformPtr dtype_cast(at::ScalarType from, at::ScalarType to,
                        const std::optional<TransformKeys>& keys) {
  if (!keys) return std::make_shared<CastAll>(from, to);
  return std::make_shared<Mapping>("DTypeCastTransform", *keys, cast_rule(from, to));
}

TransformPtr device_cast(at::Device device, std::optional<at::Device> origin,
                         const TransformKeys& keys) {
  if (keys.in.empty() && keys.in_inv.empty()) return std::make_shared<MoveAll>(device, origin);
  const auto back = [=](const Place& place, const Tensor& x) {
    const auto own = place.parent != nullptr ? place.parent->specs().device() : std::nullopt;
    return x.to(own.value_or(origin.value_or(at::kCPU)));
  };
  return std::make_shared<MoveSome>(
      "DeviceCastTransform", keys,
      Mapping::Rule{.apply = [=](const Place&, const Tensor& x) { return x.to(device); },
                    .invert = back,
                    .spec = [=](const Ref<Spec>& spec) { return to(spec, {.device = device}); }});
}

}  // namespace tensorgrove::transforms
