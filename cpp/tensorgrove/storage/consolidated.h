#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/storage/files.h"

/// The consolidated file: all tensors in one buffer, followed by JSON that describes them.
namespace tensorgrove::storage {

/// Writes the file atomically. Returns a container mapped from it, whose writes reach the file.
TensorDict save_consolidated(const TensorDict& td, const fs::path& path);

/// Maps the file privately: writes to the result stay in this process.
TensorDict load_consolidated(const fs::path& path);

}  // namespace tensorgrove::storage
