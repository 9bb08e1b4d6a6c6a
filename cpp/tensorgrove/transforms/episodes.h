#pragma once

#include <functional>

#include "tensorgrove/transforms/transform.h"

/// Transforms that track an episode. They keep their counts in the data, and so have no state.
/// Counts and flags are stored beside each outermost group of done flags.
namespace tensorgrove::transforms {

struct StepCounterOptions {
  /// Truncate episodes at this length.
  std::optional<int64_t> max_steps;
  Key truncated_key = "truncated";
  Key count_key = "step_count";
  /// Whether truncating sets "done" too.
  bool updates_done = true;
};

/// Counts the steps of each episode.
TransformPtr step_counter(StepCounterOptions options = {});

/// Flags the first step of each episode.
TransformPtr init_tracker(Key key = "is_init");

/// Adds up rewards, by default all of them, under "episode_" and their name. The sums are
/// observations, or with `as_reward`, rewards.
TransformPtr reward_sum(const TransformKeys& keys = {}, bool as_reward = false);

struct EndOfLifeOptions {
  /// How many lives each row has now.
  std::function<Tensor()> count_lives;
  Path flag_key = "end-of-life";
  Path lives_key = "lives";
  Path done_key = "done";
};

/// Flags the steps that cost a life or end the episode.
TransformPtr end_of_life_transform(EndOfLifeOptions options);

}  // namespace tensorgrove::transforms
