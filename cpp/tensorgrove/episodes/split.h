#pragma once

#include "tensorgrove/episodes/episodes.h"

/// Finding the episodes in a batch of steps. Time runs along the dimension named "time", or else
/// the last, and no episode goes on from one row of the other dimensions to the next.
namespace tensorgrove {

/// A step starts an episode if the one before it is done, if its id is another, or if it has
/// "is_init". An episode that is not done goes on at the next step of its row that has its id.
struct EpisodeKeys {
  /// By default ("next", "done"), or without it ("next", "terminated") and "truncated".
  std::optional<Path> done;
  /// By default ("collector", "traj_ids") or "episode", if the steps have one.
  std::optional<Path> id;
};

/// For each step, the number of its episode. They count from zero, row by row. The result has the
/// shape of the batch, and is on the CPU.
Tensor episode_ids(const TensorDict& steps, const EpisodeKeys& keys = {});

/// Where the steps of episodes were before they were split.
struct EpisodeOrigin {
  /// A container with the batch size and names that the steps had, and no entries.
  TensorDict batch;
  /// For each step of the episodes, its position in the flattened rows. Undefined if no step moved.
  Tensor order;
};

/// The episodes, in the order of `episode_ids`. They view `steps` where `reshape` would, unless an
/// episode lies in several pieces.
Episodes split_episodes(const TensorDict& steps, const EpisodeKeys& keys = {},
                        EpisodeOrigin* origin = nullptr);

/// The inverse: `flat`, which has a row for each step of the episodes, in the original batch.
TensorDict merge_episodes(const TensorDict& flat, const EpisodeOrigin& origin);

}  // namespace tensorgrove
