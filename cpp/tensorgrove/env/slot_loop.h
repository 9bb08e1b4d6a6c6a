#pragma once

#include "tensorgrove/env/recorder.h"
#include "tensorgrove/env/rollout.h"

namespace tensorgrove {

/// Where a rollout goes on from. An undefined input means that it is over.
struct Resumption {
  TensorDict input;
  /// Whether the policy has already been run on it.
  bool has_action = false;
};

/// The direct route of a rollout: takes its remaining steps on the environment's SlotDynamics, or
/// as an Overwriter, with the results of the container loop. `outcome` is the "next" of the step
/// before `input`.
///
/// Hands `input` back if anything could tell the difference, and hands back later if the policy's
/// results stop being plain tensors of the recorded form.
Resumption run_on_slots(Env& env, int64_t max_steps, const RolloutOptions& options,
                        Recorder& recorder, const TensorDict& input, const TensorDict& outcome);

}  // namespace tensorgrove
