#pragma once

#include "tensorgrove/env/stepper.h"

namespace tensorgrove {

/// The steps of a run on an accelerator, where each wait leaves the device idle and each launch
/// costs more than its work.
///
/// One kernel copies a step for the sink and for the next input. One transfer brings the host the
/// flags that it needs: those that end an episode, and those of the last reset, which is checked
/// only then. An environment that has reset its own rows needs neither.
class DeviceSteps {
 public:
  /// `env` and `options` must outlive it.
  DeviceSteps(Env& env, const RolloutOptions& options) : env_(env), options_(options) {}

  /// Whether a run from `input` can use it, for the steps at which `Env::has_plain_loop` holds.
  bool suits(const TensorDict& input) const;
  /// Steps on `input`, which has its action, and records that. Returns the next input, or an
  /// undefined one if the run ends here.
  TensorDict step(const TensorDict& input, Sink& sink, bool is_last);
  /// Checks the last reset, if no step has. Call it before the run's results are used.
  void finish();

 private:
  TensorDict reset(const StepPlan& plan, const TensorDict& input, bool is_own_reset);

  Env& env_;
  const RolloutOptions& options_;
  /// The flags and masks of the last reset.
  TensorDict unchecked_;
};

}  // namespace tensorgrove
