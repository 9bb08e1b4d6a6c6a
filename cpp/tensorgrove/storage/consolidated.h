#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/storage/files.h"

/// A container as one buffer in a file, with its description behind it.
namespace tensorgrove::storage {

/// Writes the file, all or nothing. Returns a consolidated container whose writes reach it.
TensorDict save_consolidated(const TensorDict& td, const fs::path& path);

/// A consolidated container whose writes stay in this process.
TensorDict load_consolidated(const fs::path& path);

}  // namespace tensorgrove::storage
