#pragma once

#include <unordered_set>

#include "tensorgrove/storage/file_lock.h"

/// Atomic replacement of a file or a folder. The new version is written in a hidden folder, and
/// replaces the old one in one step. A lock serialises the writers of one target.
namespace tensorgrove::storage {

/// What survives a loss of power after a save. The stronger levels wait longer for the disk.
enum class Durability : uint8_t {
  /// The new version.
  Synced,
  /// The old or the new version. Files that are hard-linked from the old one are not synced.
  Ordered,
  /// No guarantee: nothing is synced.
  Cached,
};

/// A hidden, locked scratch folder. Its next holder clears what a killed process left in it.
class Workspace {
 public:
  /// Errors name `target`.
  Workspace(fs::path path, const fs::path& target);
  ~Workspace();

  const fs::path& path() const { return path_; }
  /// False where the file system has no locks.
  bool is_exclusive() const { return lock_.is_held(); }
  /// Records that files were just replaced, so that the destructor waits out their leases.
  void record_replacement() const;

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
  /// `create`, and then `commit`.
  void write(c10::function_ref<void(File&)> fill) const;

 private:
  fs::path target_;
  fs::path path_;
  std::optional<Workspace> workspace_;
};

/// Relative paths, with "/" between their parts.
using FileNames = std::unordered_set<std::string>;

class StagedFolder {
 public:
  /// Recovers a killed save of `target`, if there was one. If `target` is nested in a save, `root`
  /// is that save's resolved folder, whose lock it takes.
  explicit StagedFolder(const fs::path& target, const fs::path& root = {});

  /// An empty folder to fill.
  const fs::path& path() const { return path_; }
  const fs::path& target() const { return target_; }
  bool is_exclusive() const { return workspace_.is_exclusive(); }
  /// Replaces the files and folders `previous` of the target by the staged ones. Other files stay,
  /// and one that has the name of a staged file is an error.
  void commit(const FileNames& previous);
  /// The first half of `commit`, whose last step gives readers the new version. If it throws, they
  /// have the old one.
  void publish(const FileNames& previous, Durability durability);
  bool is_published() const { return is_published_; }
  /// The second half of `commit`. Returns whether files had to be linked into place one by one.
  bool finish(Durability durability) const;
  /// Finishes a killed save of a folder inside the target, if there was one.
  void recover(const fs::path& folder) const;

 private:
  void link_into_place(const fs::path& folder, Durability durability) const;

  fs::path target_;
  Workspace workspace_;
  fs::path path_;
  bool is_published_ = false;
};

/// Whether no mount point lies between `folder` and `inner`, which is below it.
bool can_rename_between(const fs::path& folder, const fs::path& inner);

/// Where to read `folder`: itself, or the committed version inside it if a save is unfinished.
fs::path current_version(const fs::path& folder);

/// Finishes a killed save of `folder`, if there was one.
void recover(const fs::path& folder);

/// Whether a file's name is one of those that staging uses.
bool is_staging_name(std::string_view name);

}  // namespace tensorgrove::storage
