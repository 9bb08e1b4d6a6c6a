#pragma once

#include <functional>

#include "tensorgrove/env/env.h"

namespace tensorgrove {

namespace capture {
class Inspector;
}

/// Chooses actions. It may write them into its argument, or return a container to be merged in.
using Policy = std::function<TensorDict(const TensorDict&)>;

/// A policy seen as a function from the entries at `in_keys` to those at `out_keys`.
struct PolicyRouting {
  std::vector<Path> in_keys;
  std::vector<Path> out_keys;
  std::function<std::vector<Value>(c10::ArrayRef<Value>)> function;
};

/// What a rollout does when an episode ends.
enum class WhenDone : uint8_t {
  /// Stop as soon as any element of the batch is done.
  StopAtFirst,
  /// Stop when all have been. Until then a finished row repeats its last step.
  StopAtLast,
  /// Reset what is done and go on.
  Reset,
};

struct RolloutOptions {
  /// With neither a policy nor `next_action`, actions are random.
  Policy policy;
  /// What `policy` amounts to, if that is known. It is called instead whenever its inputs exist.
  std::optional<PolicyRouting> routing;
  /// Says that `policy` meets the contract of `Captured`. It is then recorded and replayed, within
  /// the fast loop.
  bool capture_policy = false;
  /// For a host language, which vouches for the policy by looking at the code that it runs.
  std::shared_ptr<capture::Inspector> inspector;
  /// Gives each action in turn, and an undefined value to end the rollout.
  std::function<Value()> next_action;
  /// Runs between steps, on the next input; with WhenDone::Reset, on the finished transition.
  std::function<void(const TensorDict&)> callback;
  WhenDone when_done = WhenDone::StopAtFirst;
  /// Whether to begin with a reset. If not, `start` is the first input.
  bool auto_reset = true;
  TensorDict start;
  ResetOptions reset;
  /// Flag the last step as truncated and done.
  bool set_truncated = false;
  /// Where the policy wants its input, and where the result is kept.
  std::optional<at::Device> policy_device;
  std::optional<at::Device> storing_device;
  /// A container of the result's batch size, to write it into.
  TensorDict out;
};

/// Runs at most `max_steps` steps and returns their transitions, with batch size
/// `[*env.batch_size(), T]` and the last dimension named "time". Each is a snapshot: nothing that
/// the policy or the environment does later can change it.
TensorDict rollout(Env& env, int64_t max_steps, const RolloutOptions& options = {});

}  // namespace tensorgrove
