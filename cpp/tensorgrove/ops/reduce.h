#pragma once

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// Whether every element of every tensor is non-zero. Non-tensor data does not count.
bool all(const TensorDict& td);
/// Whether some element of some tensor is non-zero.
bool any(const TensorDict& td);

/// The same for each leaf along one batch dimension. Non-tensor data is left out of the result.
TensorDict all(const TensorDict& td, int64_t dim);
TensorDict any(const TensorDict& td, int64_t dim);

}  // namespace tensorgrove
