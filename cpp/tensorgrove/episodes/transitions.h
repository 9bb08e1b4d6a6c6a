#pragma once

#include "tensorgrove/episodes/episodes.h"

namespace tensorgrove {

/// What becomes of an episode's last step, if the state after it was not recorded.
enum class Unobserved : uint8_t {
  /// It stays only if it is terminal, so that nothing reads its next state. Otherwise the step
  /// before it ends the episode, as truncated.
  Drop,
  /// It stays, with its own state under "next" too.
  Repeat,
};

/// Episodes as datasets store them.
struct RecordedEpisodes {
  /// A row for each step: its action, and under "next" its reward and any "terminated" and
  /// "truncated" flags.
  TensorDict steps;
  /// What was observed: either a row for each step, or one more in each episode for the state in
  /// which it ended. Undefined if `steps` has the observations, also under "next".
  TensorDict states;
  Tensor lengths;
  /// The number of each episode in its dataset.
  Tensor ids;
  /// Whether flags count only on an episode's last step.
  bool ignores_early_flags = false;
  Unobserved unobserved = Unobserved::Drop;
};

/// The same as transitions, in the layout of a rollout: each state is at the root of its step and
/// under "next" of the one before. The three done flags have a last dimension of size one, and an
/// episode with no flag on its last step is truncated there. "episode" has the ids. If last states
/// are missing, ("next", "observed") is false where a state stands in for one.
Episodes to_transitions(const RecordedEpisodes& recorded);

}  // namespace tensorgrove
