#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/storage/files.h"

namespace tensorgrove::storage {

/// Writes the file atomically. A tensor is named by its keys joined with ".", and the structure
/// goes in the metadata. Throws for nested tensors, ragged lazy stacks and non-JSON objects.
void save_safetensors(const TensorDict& td, const fs::path& path);

/// Tensors are mapped privately. Names in a file with no structure are split at ".".
TensorDict load_safetensors(const fs::path& path);

}  // namespace tensorgrove::storage
