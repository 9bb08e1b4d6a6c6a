#pragma once

#include "tensorgrove/storage/folder_edit.h"
#include "tensorgrove/storage/memmap.h"

/// Saves a container, and returns it mapped from what was written. The files are mapped before the
/// commit, so that a failure to map them leaves the old data.
namespace tensorgrove::storage {

/// Which of `save`, `memmap` and `memmap_like` it is for.
enum class Manner : uint8_t { Save, Map, Like };

/// `edit` must be a turn at `path`.
TensorDict to_folder(const TensorDict& td, const fs::path& path, FolderEdit& edit,
                     const SaveOptions& options, Manner manner);

TensorDict to_archive(const TensorDict& td, const fs::path& path, const SaveOptions& options,
                      Manner manner);

}  // namespace tensorgrove::storage
