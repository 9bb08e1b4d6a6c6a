#pragma once

#include "tensorgrove/storage/folder_format.h"

namespace tensorgrove::storage {

/// One writer's turn at the folder of a container. Saves, appends and writes of non-tensor data all
/// take one, and those of a nested container take turns with those of the whole. Other threads run
/// while it waits and while it cleans up.
class FolderEdit {
 public:
  explicit FolderEdit(const fs::path& path);
  FolderEdit(const FolderEdit&) = delete;
  FolderEdit& operator=(const FolderEdit&) = delete;
  ~FolderEdit();

  StagedFolder& staged() { return *staged_; }
  const fs::path& target() const { return staged_->target(); }
  /// What the folder holds now.
  const Listing& listing() const { return listing_; }
  bool is_damaged() const { return is_damaged_; }
  /// Whether the folder is a part of the save above it.
  bool is_nested() const { return is_nested_; }
  /// Throws where there are no locks. A change that builds on the old data could lose another's.
  void require_lock(const char* op) const;

 private:
  std::unique_ptr<StagedFolder> staged_;
  Listing listing_;
  bool is_damaged_ = false;
  bool is_nested_ = false;
};

}  // namespace tensorgrove::storage
