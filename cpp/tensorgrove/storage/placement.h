#pragma once

#include "tensorgrove/storage/folder_format.h"
#include "tensorgrove/storage/memmap.h"

/// The ties between a container in memory and the folder that it is mapped from.
namespace tensorgrove::storage {

/// Makes the non-tensor data follow its files in `folder`. If the mode is Shared, it also notes
/// where each node lies.
void tie_to_folder(c10::ArrayRef<TreePlan::Branch> branches, Folder& folder, MapMode mode,
                   bool allow_pickle);

/// Makes `td` hold what `loaded` does, in its own nested containers. If it was memory-mapped, it
/// is again, provided that `loaded` has a folder.
TensorDict take_loaded(const TensorDict& td, const TensorDict& loaded);

/// Gives `td` the leaves and placement of `twin`, which has its structure. Locks do not stop it.
void graft(const TensorDict& td, const TensorDict& twin);

/// Where the entries of the node in `folder` are: there, or one level down for a tensorclass.
fs::path entries_folder(const fs::path& folder);

}  // namespace tensorgrove::storage
