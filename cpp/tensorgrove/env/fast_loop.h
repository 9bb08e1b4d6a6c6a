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

/// Steps on an environment's Dynamics, from buffer to buffer.
class FastLoop {
 public:
  /// Null if user code could tell the difference. `captured` is the policy, if it is being
  /// captured. All three must outlive the loop.
  static std::unique_ptr<FastLoop> make(Env& env, const RolloutOptions& options,
                                        BufferedCall* captured, const FirstStep& first);
  virtual ~FastLoop() = default;

  /// Takes up to `steps` steps. It stops early at the end of a rollout's episode, and at any value
  /// that does not fit its buffers. Unless it `pauses`, it leaves the last step unrecorded.
  virtual Resumption run(int64_t steps, Sink& sink, bool pauses) = 0;
  /// Takes up `input` for another run. Returns false unless the last run has paused, and nothing
  /// that the loop relies on has changed since.
  virtual bool resume(const TensorDict& input, const BufferedCall* captured) = 0;
};

}  // namespace tensorgrove
