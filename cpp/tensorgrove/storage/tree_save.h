#pragma once

#include "tensorgrove/storage/folder_edit.h"
#include "tensorgrove/storage/memmap.h"

/// Saves a container, and returns it mapped from what was written. The files are mapped before the
/// commit, so that a failure to map them leaves the old data.
namespace tensorgrove::storage {

/// Whether the caller is `save`, `memmap` or `memmap_like`.
enum class SaveKind : uint8_t { Save, Memmap, Zeros };

/// `edit` must hold the lock of `path`.
TensorDict to_folder(const TensorDict& td, const fs::path& path, FolderEdit& edit,
                     const SaveOptions& options, SaveKind kind,
                     const decltype(PlanOptions::stage_text)& stage_text = {});

TensorDict to_archive(const TensorDict& td, const fs::path& path, const SaveOptions& options,
                      SaveKind kind);

}  // namespace tensorgrove::storage
