#pragma once

#include <functional>
#include <vector>

#include "tensorgrove/core/value.h"

namespace tensorgrove::capture {

class Recording;

/// A parameter group of torch's Adam or AdamW. These compute some numbers outside any operator,
/// from the step count and the learning rate, so that a plain recording would fit one step only.
struct AdamGroup {
  struct Parameter {
    Tensor value, step;
  };

  std::vector<Parameter> parameters;
  double beta1 = 0, beta2 = 0;
  /// The weight decay, if it is decoupled as in AdamW.
  double decay = 0;
  /// Gives the learning rate as it is now.
  std::function<double()> rate;
  /// Set by `follow_adam`, if replays take the learning rate from `rate` wherever it is used.
  bool is_followed = false;
};

/// Has replays compute those numbers anew. It changes only calls whose numbers it can reproduce.
void follow_adam(Recording& recording, AdamGroup& group);

}  // namespace tensorgrove::capture
