#pragma once

#include "tensorgrove/storage/files.h"

namespace tensorgrove::storage {

/// An exclusive lock among threads, processes and hosts. The lock file exists only while it is
/// held. It is a regular file because NFS does not share a folder's lock between hosts.
class FileLock {
 public:
  /// Waits for the lock, until the user interrupts. Errors name `target`.
  FileLock(fs::path path, const fs::path& target);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  /// False where the file system has no locks.
  bool is_held() const { return descriptor_ >= 0; }

 private:
  fs::path path_;
  int descriptor_ = -1;
};

}  // namespace tensorgrove::storage
