#pragma once

#include <functional>

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove {

/// What a function does to the range of its argument. The spec of its result follows from that.
enum class Effect : uint8_t {
  /// It only rearranges elements.
  Moves,
  /// It keeps or reverses the order of values.
  Monotone,
  /// It is monotone, and its results are bounded even if its argument is not.
  Bounds,
  Unknown,
};

/// The spec of `function`'s results for values in `spec`.
Ref<Spec> mapped_spec(const Ref<Spec>& spec, Effect effect,
                      c10::function_ref<Tensor(const Tensor&)> function);

/// A transform that is a function of one tensor, applied to each of its keys.
class Mapping : public BorrowingTransform {
 public:
  using Function = std::function<Tensor(const Context&, const Tensor&)>;
  struct Rule {
    Function apply;
    /// Applied to the inverse keys, which are inputs of a step. By default they stay as they are.
    Function invert;
    Effect effect = Effect::Monotone;
    /// If set, this gives the spec of the results, and `effect` is not used.
    std::function<Ref<Spec>(const Ref<Spec>&)> spec;
    /// Whether the specs of the inverse keys are transformed too. If not, they are the parent's.
    bool maps_input_specs = true;
    /// How many of a tensor's last dimensions `apply` works on. None may be a batch dimension.
    int64_t feature_dims = 0;
    /// Whether both functions do nothing but call ATen operators, so that they can be replayed.
    bool is_pure = false;
    /// Whether both only reshape. They then act on the batch size of a nested tensordict too.
    bool only_reshapes = false;
  };

  Mapping(std::string name, const TransformKeys& keys, Rule rule)
      : name_(std::move(name)), keys_(keys.paired(name_.c_str())), rule_(std::move(rule)) {}

  const Rule& rule() const { return rule_; }
  const TransformKeys& keys() const { return keys_; }

  TensorDict call(const Context& context, TensorDict data) override;
  TensorDict invert(const Context& context, TensorDict input) override;
  bool inverts() const override { return !keys_.in_inv.empty(); }
  Purity purity() const override { return rule_.is_pure ? Purity::StepsAndResets : Purity::None; }
  void transform_specs(const Context& context, EnvSpecs& specs) override;
  /// A key that only "next" has, such as a reward, is transformed there.
  TensorDict forward(const Context& context, TensorDict data) override;
  TensorDict replay(const Context& context, TensorDict rollout) override;

 private:
  /// Throws for an entry that has fewer than `feature_dims` dimensions after the batch.
  TensorDict map(const Context& context, const TensorDict& data, c10::ArrayRef<Path> from,
                 c10::ArrayRef<Path> to, const Function& function, int64_t feature_dims = 0) const;

  std::string name_;
  TransformKeys keys_;
  Rule rule_;
};

/// A transform of your own from a function of one tensor. `name` is for error messages.
inline TransformPtr make_mapping(std::string name, const TransformKeys& keys, Mapping::Rule rule) {
  return std::make_shared<Mapping>(std::move(name), keys, std::move(rule));
}

}  // namespace tensorgrove
