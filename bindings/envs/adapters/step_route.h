#pragma once

#include "envs/adapters/guards.h"
#include "envs/adapters/mujoco_step.h"

namespace tensorgrove::python {

/// Chooses, at each step of an adapter, between a compiled step and the simulator's own.
///
/// The adapter's `_plan_steps` makes the decision, which stands until one of its guards fails.
class StepRoute {
 public:
  /// Begins a compiled step. Returns null if the simulator must step itself.
  std::shared_ptr<MujocoStep> begin(nb::handle adapter, nb::handle action, int64_t repeats);
  /// The step that has results for this thread to take, or null.
  std::shared_ptr<MujocoStep> pending() const {
    return step_ && step_->has_result() ? step_ : nullptr;
  }
  /// Whether it is certain that `begin` would return null.
  bool is_absent() const { return is_absent_; }
  /// Decides anew, and returns why steps are not compiled. It is empty if they are.
  std::string obstacle(nb::handle adapter);
  void visit(Visitor visitor) const;

 private:
  void check_idle() const;
  void decide(nb::handle adapter);

  /// Whether the adapter has no plan at all, and so is not asked again.
  bool is_absent_ = false;
  nb::object plan_;
  /// The adapter's `_env`, which the plan owns.
  nb::handle simulator_;
  std::optional<Guards> guards_;
  std::shared_ptr<MujocoStep> step_;
  std::string obstacle_;
  /// The steps since the decision, how many decisions in a row were short-lived, and the steps
  /// that are left to Python before the next one.
  int64_t age_ = 0;
  int64_t short_lived_ = 0;
  int64_t pause_ = 0;
};

}  // namespace tensorgrove::python
