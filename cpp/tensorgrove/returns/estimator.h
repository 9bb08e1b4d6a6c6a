#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/returns/estimates.h"

/// Returns and advantages of trajectories in the layout that a rollout gives them.
namespace tensorgrove::returns {

/// An entry with fewer dimensions than the values is shared by their last ones, such as the agents.
struct EstimatorKeys {
  Path advantage = "advantage";
  Path value_target = "value_target";
  /// At the root and under "next".
  Path value = "state_value";
  /// These three are under "next". Without `terminated`, all that is done has terminated.
  Path reward = "reward";
  Path done = "done";
  Path terminated = "terminated";
  /// If there is such an entry, each step is discounted by `gamma` to that power.
  Path steps_to_next_obs = "steps_to_next_obs";
  /// A mask that is false for padding. That gets zeros, and ends the episode before it.
  std::optional<Path> valid;
  /// Integers that divide the steps into groups, of which each is standardised alone.
  std::optional<Path> group;
};

struct EstimatorOptions {
  Method method = Method::Gae;
  Factor gamma = 0.99;
  Factor lmbda = 0.95;
  /// A batch dimension. See `time_dim_of`.
  std::optional<int64_t> time_dim;
  /// Give the advantages, or first the rewards, the mean 0 and the standard deviation 1.
  bool average_advantage = false;
  bool average_rewards = false;
  /// The last observation of an episode is unknown, so a truncated one goes on by its own `value`.
  bool auto_reset_env = false;
  EstimatorKeys keys;
};

/// What a network has given. One that is undefined is read from the trajectories.
struct Values {
  Tensor value;
  Tensor next_value;
};

/// The batch dimension `given`, or else the one named "time", or else the last.
size_t time_dim_of(const TensorDict& trajectories, std::optional<int64_t> given = std::nullopt);

/// Leaves `trajectories` as they are. Only GAE throws if there is no `value`.
Estimate estimate(const TensorDict& trajectories, const EstimatorOptions& options = {},
                  const Values& values = {});

/// Stores the advantage, the target and any given `values`, or throws and stores nothing.
Estimate write_estimate(const TensorDict& trajectories, const EstimatorOptions& options = {},
                        const Values& values = {});

}  // namespace tensorgrove::returns
