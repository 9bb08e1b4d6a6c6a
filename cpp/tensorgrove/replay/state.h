#pragma once

#include "tensorgrove/core/node.h"

/// The numbers in a saved state. Reading checks them, since a file may be damaged.
namespace tensorgrove::replay {

/// The version of docs/formats.md that we write. A later one is refused.
inline constexpr int64_t kStateVersion = 1;

Tensor saved_integer(int64_t value);
Tensor saved_real(double value);

/// The entry at `path`, as readable memory. Throws unless it has that dtype and rank.
Tensor saved_tensor(const TensorDict& state, const Path& path, at::ScalarType dtype, int64_t rank);
/// Throws unless the entry is an integer from `least` to `most`.
int64_t integer_in(const TensorDict& state, const Path& path, int64_t least, int64_t most);
/// Throws unless the entry is a finite number that is not negative.
double real_in(const TensorDict& state, const Path& path);

}  // namespace tensorgrove::replay
