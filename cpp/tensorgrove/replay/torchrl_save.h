#pragma once

#include <filesystem>

#include "tensorgrove/core/node.h"

/// Reading the folders that TorchRL's `ReplayBuffer.dumps` writes.
namespace tensorgrove::replay {

/// The key of a row that is a tensor, or dicts and tuples of them, and not a tensordict.
inline constexpr const char* kPytreeKey = "<pytree>";

bool is_torchrl_save(const std::filesystem::path& path);

/// The folder as a state for `ReplayBuffer::load_state`. It does not record the storage's `ndim`.
TensorDict read_torchrl_save(const std::filesystem::path& path, int64_t ndim, bool allow_pickle);

}  // namespace tensorgrove::replay
