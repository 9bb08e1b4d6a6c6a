#pragma once

#include "tensorgrove/storage/folder_format.h"

namespace tensorgrove::storage {

/// Exclusive access to the folder of a container, and a staging folder for its next version. Saves,
/// appends and writes of non-tensor data all hold one. A nested container shares the lock of the
/// outermost save. The GIL is released while it waits and while it cleans up.
class FolderEdit {
 public:
  explicit FolderEdit(const fs::path& path);
  ~FolderEdit();

  StagedFolder& staged() { return *staged_; }
  const fs::path& target() const { return staged_->target(); }
  /// The files of the save that the folder holds now.
  const Listing& listing() const { return listing_; }
  bool is_damaged() const { return is_damaged_; }
  /// Whether the folder is a nested container of a save in a parent folder.
  bool is_nested() const { return is_nested_; }
  /// Throws if the file system has no locks, where two read-modify-writes could lose a change.
  void require_lock(const char* op) const;

 private:
  std::unique_ptr<StagedFolder> staged_;
  Listing listing_;
  bool is_damaged_ = false;
  bool is_nested_ = false;
};

}  // namespace tensorgrove::storage
