#pragma once

#include "tensorgrove/env/rollout.h"

namespace tensorgrove {

/// A random rollout through `Dynamics::play`. Undefined, with nothing done, if the environment or
/// the options rule that out.
TensorDict fused_rollout(Env& env, int64_t steps, const RolloutOptions& options);

}  // namespace tensorgrove
