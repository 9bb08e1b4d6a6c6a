#pragma once

#include <vector>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

struct StepMdpOptions {
  /// Keep the root entries that are no action, reward or flag and that "next" does not replace.
  bool keep_other = true;
  bool exclude_reward = true;
  bool exclude_done = false;
  bool exclude_action = true;
  std::vector<Path> reward_keys = {Path("reward")};
  std::vector<Path> done_keys = {Path("done")};
  std::vector<Path> action_keys = {Path("action")};
};

/// The input of the step after `transition`: its "next" entries lifted to the root. The result has
/// containers of its own and shares the leaves.
TensorDict step_mdp(const TensorDict& transition, const StepMdpOptions& options = {});

/// The root of `transition` overlaid with its "next" entries, less `dropped` on both sides.
/// `admits`, if given, decides on each entry or container that the root lacks.
TensorDict lift_next(const TensorDict& transition, c10::ArrayRef<Path> dropped,
                     c10::function_ref<bool(const Path&)> admits = {});

/// New containers with the entries of `old` and over them those of `fresh`, whatever their shapes.
TensorDict overlaid(const TensorDict& old, const TensorDict& fresh);

}  // namespace tensorgrove
