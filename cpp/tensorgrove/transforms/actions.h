#pragma once

#include "tensorgrove/transforms/transform.h"

/// Transforms that restrict or repeat actions. In a batch, each row behaves as it would alone.
namespace tensorgrove::transforms {

/// Limits random actions to the options that the observation at `mask` allows.
TransformPtr action_mask(Path action = "action", Path mask = "action_mask");

/// Takes each action `count` times, or until the episode ends, and adds up the rewards.
TransformPtr frame_skip_transform(int64_t count);

/// Starts each episode with random actions: `count` of them, or with `is_random`, a random
/// number of them below `count`.
TransformPtr noop_reset_env(int64_t count = 30, bool is_random = true);

}  // namespace tensorgrove::transforms
