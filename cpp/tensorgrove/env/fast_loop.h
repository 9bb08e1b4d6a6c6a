#pragma once

#include "tensorgrove/env/buffered_call.h"
#include "tensorgrove/env/stepper.h"

namespace tensorgrove {

/// Where the container loop goes on.
struct Resumption {
  enum class Stage : uint8_t { BeforeAction, BeforeStep, BeforeRecord };

  /// The next input, or at BeforeRecord a whole transition.
  TensorDict data;
  Stage stage = Stage::BeforeAction;
  /// How many steps the fast loop has recorded.
  int64_t recorded = 0;
};

/// What the first step of a run shows of the layout.
struct FirstStep {
  /// What the policy put under "next", if anything, and what was there after the step.
  TensorDict preset, outcome;
  TensorDict next_input;
};

/// Takes up to `steps` further steps on the environment's Dynamics. `captured` is the policy, if
/// it is being captured.
///
/// It does nothing if user code could tell the difference. It leaves the last step unrecorded, and
/// also stops at the end of a rollout's episode and at any value that does not fit its buffers.
Resumption run_fast_loop(Env& env, const RolloutOptions& options, BufferedCall* captured,
                         int64_t steps, Sink& sink, const FirstStep& first);

}  // namespace tensorgrove
