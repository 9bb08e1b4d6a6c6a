#pragma once

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::transforms {

/// What stands for an observation that is lost, by dtype. With none, the observation stays.
struct Placeholders {
  std::optional<at::Scalar> real;
  std::optional<at::Scalar> signed_integer;
  /// For booleans and unsigned integers.
  std::optional<at::Scalar> other;
};

/// For a base that resets itself within the step that ends an episode, and so returns the first
/// observations of the next. They are kept in `state` and given to the reset that follows, which
/// does not reach the base. It must be the first transform.
TransformPtr auto_reset(Placeholders placeholders, TensorDict state);

}  // namespace tensorgrove::transforms
