#pragma once

#include <string>

#include "tensorgrove/core/node.h"

/// Hints for a key that is not found, but is there at another level or in another spelling.
namespace tensorgrove {

/// Names the keys among `known` that `wanted` may stand for. "reward" and "next.reward" both stand
/// for ("next", "reward"). Empty if there are none.
std::string suggest_elsewhere(const Path& wanted, c10::ArrayRef<Path> known);

/// The same for the keys of `td`. Only the first few thousand are searched, and no leaf is read.
std::string suggest_elsewhere(const Path& wanted, const TensorDict& td);

}  // namespace tensorgrove
