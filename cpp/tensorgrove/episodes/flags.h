#pragma once

#include <span>

#include "tensorgrove/core/node.h"

/// Reads flags and integers from any device, for the loops that look for episodes.
namespace tensorgrove::episodes {

/// For each element of the batch, whether any of the flags at `key` is set, as a flat tensor on the
/// CPU. Undefined if there is no such entry.
Tensor flags_at(const TensorDict& steps, const Path& key);

/// The same for ("next", "done"), or without it for ("next", "terminated") and "truncated".
Tensor done_flags(const TensorDict& steps);

/// The values of a one-dimensional tensor of integers. `what` names it in errors.
std::vector<int64_t> integers_of(const char* what, const Tensor& tensor);
Tensor tensor_of(std::span<const int64_t> integers);

}  // namespace tensorgrove::episodes
