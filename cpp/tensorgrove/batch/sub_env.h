#pragma once

#include "tensorgrove/batch/block.h"
#include "tensorgrove/batch/split_step.h"
#include "tensorgrove/env/dynamics.h"

namespace tensorgrove::batch {

/// What goes to a sub-environment beside its block. `extras` is then replaced by what comes back.
struct Payload {
  TensorDict extras;
  /// For `ResetOptions`.
  Object arguments;
};

/// Throws if an environment is there twice.
void check_distinct(c10::ArrayRef<Ref<Env>> members);

/// One environment of a batch, which does what its block says. It is the same in the batch's own
/// process and in a worker, and so are the results.
class SubEnv {
 public:
  /// `layout` and `block` must outlive it. `number` names it in errors.
  SubEnv(Ref<Env> env, const BlockLayout& layout, std::byte* block, size_t number,
         TensorFilter filter)
      : env_(std::move(env)), layout_(&layout), block_(block), number_(number), filter_(filter) {}

  const Ref<Env>& env() const { return env_; }
  void run(Payload& payload);
  /// If the command is a step that can be split, begins it. `run` then finishes it.
  std::shared_ptr<StepJob> begin_step(const Payload& payload);

 private:
  /// Binds the environment's dynamics, if it has any, to the fields of the block.
  void bind();
  /// Whether the command can run on the dynamics.
  bool can_run_directly(const Payload& payload);
  void run_directly(Payload& payload);
  size_t input_count() const {
    return dynamics_->traits().reads_only_actions ? layout_->action_count : layout_->usual_count;
  }
  TensorDict read_input(const TensorDict& extras) const;
  TensorDict write_output(const char* op, TensorDict output) const;

  Ref<Env> env_;
  const BlockLayout* layout_;
  std::byte* block_;
  size_t number_;
  TensorFilter filter_;
  std::unique_ptr<Dynamics> dynamics_;
  /// The fields that the dynamics read. Undefined unless they are bound.
  TensorDict input_;
  /// For each output field, whether the dynamics write it in a step, and in a reset.
  std::vector<std::pair<bool, bool>> is_written_;
};

}  // namespace tensorgrove::batch
