#pragma once

#include "tensorgrove/storage/folder_format.h"
#include "tensorgrove/storage/memmap.h"

/// Links a container in memory to the folder that it is mapped from.
namespace tensorgrove::storage {

/// Backs non-tensor data by its files in `folder`. In Shared mode, also records each node's folder.
void attach_to_folder(c10::ArrayRef<TreePlan::Branch> branches, Folder& folder, MapMode mode,
                      bool allow_pickle);

/// Replaces the contents of `td` by those of `loaded`, keeping the identity of its nested
/// containers. A mapped `td` stays mapped if `loaded` has a folder.
TensorDict take_loaded(const TensorDict& td, const TensorDict& loaded);

/// Gives `td` the leaves and folders of `source`, which has the same structure. Ignores locks.
void replace_leaves(const TensorDict& td, const TensorDict& source);

/// The folder with the entries of the node in `folder`: itself, or a tensorclass's `_tensordict`.
fs::path entries_folder(const fs::path& folder);

}  // namespace tensorgrove::storage
