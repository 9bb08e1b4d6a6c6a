#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/storage/files.h"

namespace tensorgrove::storage {

/// Each tensor goes under its keys joined with ".", and the structure into the file's metadata.
/// All or nothing. Throws for nested tensors, unequal members of a lazy stack, and pickles.
void save_safetensors(const TensorDict& td, const fs::path& path);

/// Tensors are mapped privately. Names in a file with no structure are split at ".".
TensorDict load_safetensors(const fs::path& path);

}  // namespace tensorgrove::storage
