#pragma once

#include "tensorgrove/replay/episodes.h"

namespace tensorgrove::replay {

struct MultiStepOptions {
  int64_t n_steps = 1;
  double gamma = 1;
  /// Under "next".
  std::vector<Path> reward_keys = {Path("reward")};
  /// Under "next". By default "done".
  std::optional<Path> done_key;
};

/// Makes n-step transitions of rows as they are drawn.
class MultiStep {
 public:
  explicit MultiStep(MultiStepOptions options);

  /// Must be called before `take`. Throws if the rows lack what that needs.
  void catch_up(const Ring& ring);
  /// The rows at `positions`. Under "next", each has the entries of the last of its `n_steps`
  /// steps, or of fewer if its episode has no more, and their discounted sum of rewards.
  /// "steps_to_next_obs" counts those steps, and "gamma" is the discount after them.
  TensorDict take(const Ring& ring, const Tensor& positions) const;

 private:
  MultiStepOptions options_;
  Episodes episodes_;
};

}  // namespace tensorgrove::replay
