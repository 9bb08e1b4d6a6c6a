#pragma once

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

/// Takes up to `steps` steps from `input` on the environment's Dynamics. `outcome` is the "next" of
/// the step before, which shows the layout.
///
/// It does nothing if user code could tell the difference. It leaves the last step unrecorded, and
/// also stops at the end of a rollout's episode and at any value that does not fit its buffers.
Resumption run_fast_loop(Env& env, const RolloutOptions& options, int64_t steps, Sink& sink,
                         const TensorDict& input, const TensorDict& outcome);

}  // namespace tensorgrove
