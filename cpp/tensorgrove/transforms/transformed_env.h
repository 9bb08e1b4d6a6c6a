#pragma once

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove {

/// An environment seen through transforms. Outputs pass them in order, and inputs in reverse.
/// Its specs are worked out when first needed, and again if the base's are replaced.
class TransformedEnv : public Env {
 public:
  TransformedEnv(Ref<Env> base, std::vector<TransformPtr> transforms)
      : base_(std::move(base)), transforms_(std::move(transforms)) {}

  Env& base() const;
  /// Call it when a transform has changed.
  void invalidate() { is_stale_ = true; }
  void append(TransformPtr transform) {
    transforms_.push_back(std::move(transform));
    invalidate();
  }

  /// Says that its inputs come through an environment around it, which may have transformed the
  /// observations in them. It then keeps its own, for the rows that a transform holds back.
  void mark_wrapped() { is_wrapped_ = true; }
  bool is_wrapped() const { return is_wrapped_; }

  uint64_t set_seed(uint64_t seed) override { return base().set_seed(seed); }
  bool batch_locked() const override { return base().batch_locked(); }
  bool skips_rows() const override { return base().skips_rows(); }
  bool returns_fresh_tensors() const override {
    return is_native_ && base().returns_fresh_tensors();
  }
  bool has_reset_ended_rows() const override {
    return pipeline_->empty() ? base().has_reset_ended_rows() : has_reset_ended_rows_;
  }
  void close() override;
  void visit(Visitor visitor) const override;

  /// How many passes through the transforms have been replays of a recording.
  int64_t replayed_passes = 0;

 protected:
  /// For a host language, which must then call `set_base`, and lists the transforms itself.
  TransformedEnv() = default;
  void set_base(Ref<Env> base);
  virtual std::vector<TransformPtr> list_transforms() { return transforms_; }
  /// Runs when the specs have been worked out anew.
  virtual void on_derived() {}

  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) override;
  TensorDict on_step(const TensorDict& input) override;
  void on_seed(uint64_t seed) override { set_seed(seed); }
  TensorDict on_rand_action(const TensorDict& input) override;
  void refresh_specs(EnvSpecs& specs) override;
  bool has_passed_through() const override { return pipeline_->empty(); }
  bool has_dynamics() override;
  std::unique_ptr<Dynamics> make_dynamics() override;

 private:
  class TransformedDynamics;

  struct Stage {
    TransformPtr transform;
    /// Null for the first, whose parent is the base.
    Ref<Env> parent;
    /// The entries that it adds to the state, and reads back at the next step.
    std::vector<Path> state_keys;
  };
  /// Never changed, so that a step can hold it while a transform changes the environment.
  using Pipeline = std::shared_ptr<const std::vector<Stage>>;

  /// Transforms see what the policy or an inverse put under "next", so that a primer does not
  /// replace it.
  static TensorDict with_preset(const TensorDict& input, TensorDict next);
  Context context_of(const Stage& stage);
  void derive_specs(EnvSpecs& specs);
  /// What the parent of each stage takes, given the input of a step. The first is the base's.
  c10::SmallVector<TensorDict, 8> inputs_of(const std::vector<Stage>& stages, TensorDict input);
  TensorDict outcome_of(const TensorDict& input);
  /// Whether the rows that the base's latest step ended are reset, and resetting them for the
  /// stages is harmless even if there are none.
  bool passes_own_resets(const std::vector<Stage>& stages) const;
  /// Keeps the observations that `output` has in `rows`, or in all.
  void remember(const TensorDict& output, const Tensor& rows);
  /// Passes `next` through the stages from `first` up to `last`. `inputs` has what the parent of
  /// each stage took, and `input` what the policy gave.
  TensorDict pass_outcome(const std::vector<Stage>& stages, const TensorDict& input,
                          c10::ArrayRef<TensorDict> inputs, size_t first, size_t last,
                          TensorDict next);
  /// The step of `rows` alone. `given` has what the parent of each stage takes.
  TensorDict step_rows(const std::vector<Stage>& stages, const TensorDict& input,
                       c10::ArrayRef<TensorDict> given, const Tensor& rows);

  Ref<Env> base_;
  /// Set instead in the parent of a transform, which its owner outlives.
  const TransformedEnv* owner_ = nullptr;
  std::vector<TransformPtr> transforms_;
  Pipeline pipeline_ = std::make_shared<std::vector<Stage>>();
  TensorDict shown_;
  uint64_t base_version_ = 0;
  bool is_stale_ = true;
  bool is_native_ = true;
  bool retains_tensors_ = false;
  bool is_wrapped_ = false;
  bool has_base_actions_ = false;
  bool has_reset_ended_rows_ = false;
};

}  // namespace tensorgrove
