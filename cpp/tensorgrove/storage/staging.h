#pragma once

#include <c10/util/FunctionRef.h>

#include <unordered_set>

#include "tensorgrove/storage/file_lock.h"

/// Replacing a file or a folder whole or not at all. The new version is written aside, and takes
/// the place of the old one in one step. Savers of one target take turns.
namespace tensorgrove::storage {

/// What a loss of power leaves of a save, at the price of waiting for the disk.
enum class Durability : uint8_t {
  /// The new version.
  Synced,
  /// The old or the new one. Files that are linked from the old one are not waited for.
  Ordered,
  /// Anything.
  Cached,
};

/// A hidden folder that one saver holds at a time. The next one clears what a killed one left.
class Workspace {
 public:
  /// Errors name `target`.
  Workspace(fs::path path, const fs::path& target);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  const fs::path& path() const { return path_; }
  /// False where the file system has no locks.
  bool is_exclusive() const { return lock_.is_held(); }
  /// Notes that files were replaced just now. The destructor then waits until all leases on them
  /// have ended.
  void note_replacement() const;

 private:
  FileLock lock_;
  fs::path path_;
  mutable int64_t replaced_at_ = 0;
};

class StagedFile {
 public:
  explicit StagedFile(const fs::path& target);

  /// Where to create the file. For a target that is a pipe or a device, that target itself.
  const fs::path& path() const { return path_; }
  const fs::path& target() const { return target_; }
  void commit(Durability durability = Durability::Synced) const;
  /// Creates the file, and has `fill` write it.
  void create(c10::function_ref<void(File&)> fill) const;
  /// The same, and commits it.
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
  /// Finishes a killed save of `target`, if there was one. Where `target` is a part of the save in
  /// `root`, which must be resolved, it takes turns with all savers of that.
  explicit StagedFolder(const fs::path& target, const fs::path& root = {});

  /// An empty folder to fill.
  const fs::path& path() const { return path_; }
  const fs::path& target() const { return target_; }
  bool is_exclusive() const { return workspace_.is_exclusive(); }
  /// Replaces the files and folders `previous` of the target. All else in it stays, and is an error
  /// if it is in the way.
  void commit(const FileNames& previous, Durability durability = Durability::Synced);
  /// The first half of `commit`, whose last step gives readers the new version. If it throws, they
  /// have the old one.
  void publish(const FileNames& previous, Durability durability);
  bool is_published() const { return is_published_; }
  /// The second half. Returns whether files had to be linked into place one by one.
  bool finish(Durability durability) const;
  /// Finishes a killed save of a folder inside the target, if there was one.
  void settle(const fs::path& folder) const;

 private:
  void link_into_place(const fs::path& folder, Durability durability) const;

  fs::path target_;
  Workspace workspace_;
  fs::path path_;
  bool is_published_ = false;
};

/// Whether the two lie on one mount.
bool can_rename_between(const fs::path& folder, const fs::path& inner);

/// Where the data of `folder` lies whole: there, unless a save into it is not finished.
fs::path current_version(const fs::path& folder);

/// Finishes a killed save of `folder`, if there was one.
void settle(const fs::path& folder);

/// Whether a file's name is one of those that staging uses.
bool is_staging_name(std::string_view name);

}  // namespace tensorgrove::storage
