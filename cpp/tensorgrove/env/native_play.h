#pragma once

#include "tensorgrove/env/rollout.h"

namespace tensorgrove {

/// The whole of a random rollout in one call of `Env::play_randomly`, straight into `options.out`
/// if that has the right form. Undefined, with nothing done, if anything could tell the difference.
TensorDict play_natively(Env& env, int64_t steps, const RolloutOptions& options);

}  // namespace tensorgrove
