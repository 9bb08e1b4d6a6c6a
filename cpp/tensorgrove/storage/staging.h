#pragma once

#include <c10/util/FunctionRef.h>

#include <unordered_set>

#include "tensorgrove/storage/files.h"

/// Replacing a file or a folder whole or not at all. The new version is written aside, and takes
/// the place of the old one in one step. Savers of one target take turns.
namespace tensorgrove::storage {

/// Whether the new version also survives a loss of power, at the price of waiting for the disk.
enum class Durability : uint8_t { Synced, Cached };

/// A hidden folder that one saver holds at a time. The next one clears what a killed one left.
class Workspace {
 public:
  /// Errors name `target`.
  Workspace(fs::path path, const fs::path& target);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  const fs::path& path() const { return path_; }

 private:
  bool claim(const fs::path& target);

  fs::path path_;
  int lock_ = -1;
};

class StagedFile {
 public:
  explicit StagedFile(const fs::path& target);

  /// Where to create the file. For a target that is a pipe or a device, that target itself.
  const fs::path& path() const { return path_; }
  const fs::path& target() const { return target_; }
  void commit(Durability durability = Durability::Synced) const;
  /// Creates the file, has `fill` write it, and commits it.
  void write(c10::function_ref<void(File&)> fill, Durability durability = Durability::Synced) const;

 private:
  fs::path target_;
  fs::path path_;
  std::optional<Workspace> workspace_;
};

/// Relative paths, with "/" between their parts.
using FileNames = std::unordered_set<std::string>;

class StagedFolder {
 public:
  /// Finishes a killed save of `target`, if there was one.
  explicit StagedFolder(const fs::path& target);

  /// An empty folder to fill.
  const fs::path& path() const { return path_; }
  const fs::path& target() const { return target_; }
  /// Replaces the files and folders `previous` of the target. All else in it stays, and is an error
  /// if it is in the way.
  void commit(const FileNames& previous, Durability durability = Durability::Synced) const;

 private:
  void finish(Durability durability) const;

  fs::path target_;
  Workspace workspace_;
  fs::path path_;
};

/// Where the data of `folder` lies whole: there, unless a save into it is not finished.
fs::path current_version(const fs::path& folder);

/// Finishes a killed save of `folder`, if there was one.
void settle(const fs::path& folder);

/// Whether a file's name is one of those that staging uses.
bool is_staging_name(std::string_view name);

}  // namespace tensorgrove::storage
