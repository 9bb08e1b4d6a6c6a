#pragma once

#include <functional>
#include <vector>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// A second base for an environment that can write the outcome of a step over an earlier one.
/// Unlike SlotDynamics it may have a batch, groups of agents, masks and state, and it resets on
/// containers.
class Overwriter {
 public:
  virtual ~Overwriter() = default;

  /// The entries of "next" that a step writes. Flags that are not among them are derived. Give
  /// none unless stepping so cannot be told from calling `step`.
  virtual std::vector<Path> overwritten_keys() = 0;

  /// A function that acts on `transition` and fills `places`, its plain contiguous tensors at those
  /// keys. A value that is more than its bytes, such as one with a gradient, replaces its tensor in
  /// `transition`, and the function then returns false. That never happens to a flag.
  virtual std::function<bool()> step_over(TensorDict transition, std::vector<Tensor> places) = 0;
};

}  // namespace tensorgrove
