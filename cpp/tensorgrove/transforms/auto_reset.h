#pragma once

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::transforms {

struct AutoResetOptions {
  /// What replaces the observations of the step that ends an episode, by dtype. With none, they
  /// stay. Unsigned integers take `fill_bool`.
  std::optional<at::Scalar> fill_float = std::numeric_limits<double>::quiet_NaN();
  std::optional<at::Scalar> fill_int = -1;
  std::optional<at::Scalar> fill_bool = false;
  /// Holds those observations until the next reset.
  TensorDict state = make_node({});
};

/// For a base environment that resets itself within the step that ends an episode, and so returns
/// the first observations of the next. The reset that follows returns them, and does not reach the
/// base. It must be the first transform.
TransformPtr auto_reset_transform(AutoResetOptions options = {});

}  // namespace tensorgrove::transforms
