#include "tensorgrove/storage/staging.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <sstream>
#include <vector>

#include "tensorgrove/storage/lease.h"

namespace tensorgrove::storage {
namespace {

constexpr const char* kSaving = ".tensorgrove-saving";
/// Where a folder cannot be swapped whole, a save commits by renaming this folder into it. It holds
/// the new version, and a list of the files that this replaces.
constexpr const char* kCommitted = ".tensorgrove-committed";
constexpr const char* kNew = "new";
constexpr const char* kPrevious = "previous";

fs::path workspace_beside(const fs::path& target) {
  constexpr size_t kLongestStem = 200;
  return target.parent_path() /
         ("." + target.filename().native().substr(0, kLongestStem) + kSaving);
}

bool is_mount_point(const fs::path& folder) {
#ifdef STATX_ATTR_MOUNT_ROOT
  struct statx info{};
  if (statx(AT_FDCWD, folder.c_str(), 0, 0, &info) == 0 &&
      (info.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0)
    return true;
#endif
  return status_of(folder).value_or(FileStatus()).device !=
         status_of(folder.parent_path()).value_or(FileStatus()).device;
}

fs::path workspace_of_folder(const fs::path& target) {
  if (!fs::exists(target)) {
    fs::create_directories(target.parent_path());
    return workspace_beside(target);
  }
  if (!fs::is_directory(target)) fail_system(target, std::errc::not_a_directory);
  if (!is_writable(target)) fail_system(target);
  const bool can_stage_beside = is_writable(target.parent_path()) && !is_mount_point(target);
  return can_stage_beside ? workspace_beside(target) : target / kSaving;
}

bool holds_working_directory(const fs::path& folder) {
  std::error_code ignored;
  return (fs::current_path(ignored) / "").native().starts_with((folder / "").native());
}

/// Gives `path` the permissions of `model`, and its owner where that is allowed.
void copy_access(const fs::path& model, const fs::path& path) {
  struct stat info{};
  if (stat(model.c_str(), &info) != 0) return;
  std::ignore = chown(path.c_str(), info.st_uid, info.st_gid);
  chmod(path.c_str(), info.st_mode & 07777U);
}

bool exchange([[maybe_unused]] const fs::path& one, [[maybe_unused]] const fs::path& other) {
#ifdef RENAME_EXCHANGE
  return renameat2(AT_FDCWD, one.c_str(), AT_FDCWD, other.c_str(), RENAME_EXCHANGE) == 0;
#else
  return false;
#endif
}

bool is_folder(const fs::directory_entry& entry) {
  return !entry.is_symlink() && entry.is_directory();
}

void sync_if_durable(const fs::path& path, Durability durability) {
  if (durability != Durability::Cached) sync(path);
}

void sync_tree(const fs::path& folder, Durability durability) {
  if (durability == Durability::Cached) return;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_symlink()) continue;
    if (durability == Durability::Synced || entry.is_directory() || entry.hard_link_count() == 1)
      sync(entry.path());
  }
  sync(folder);
}

bool move(const fs::path& from, const fs::path& to) {
  return std::rename(from.c_str(), to.c_str()) == 0;
}

/// Renames or swaps, and syncs. If the sync fails, it undoes the step and throws.
bool put_in_place(bool (*step)(const fs::path&, const fs::path&), const fs::path& staged,
                  const fs::path& target, Durability durability) {
  if (!step(staged, target)) return false;
  try {
    if (durability == Durability::Synced) sync(target.parent_path());
  } catch (const fs::filesystem_error&) {
    step(target, staged);
    throw;
  }
  return true;
}

/// Runs the work that follows an irreversible commit. Its errors say that the data is safe.
void after_commit(const fs::path& target, c10::function_ref<void()> work) {
  try {
    work();
  } catch (const fs::filesystem_error& error) {
    throw ExplainedError(target, error.code(),
                         "The new data is committed and loads, but the save is not finished. The "
                         "next one finishes it");
  }
}

bool is_same_inode(const fs::path& one, const fs::path& other) {
  struct stat first{};
  struct stat second{};
  return lstat(one.c_str(), &first) == 0 && lstat(other.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/// The files now in a target folder. Links are not followed, so nothing outside it is listed.
struct ExistingFiles {
  ExistingFiles(const fs::path& target, const fs::path& staged, const FileNames& previous) {
    const size_t start = (target / "").native().size();
    for (auto at = fs::recursive_directory_iterator(target); at != fs::end(at); ++at) {
      std::string name = at->path().native().substr(start);
      if (previous.contains(name)) {
        if (!at->is_symlink() && !is_writable(at->path())) fail_system(at->path());
        if (is_folder(*at) && fs::is_regular_file(staged / name)) {
          // A file replaces this folder, so the folder must hold only files of the old save.
          for (const fs::directory_entry& inner : fs::recursive_directory_iterator(*at)) {
            if (!previous.contains(inner.path().native().substr(start))) fail_conflict(inner);
          }
        }
        replaced.push_back(std::move(name));
        continue;
      }
      has_others = true;
      const fs::file_status wanted = fs::symlink_status(staged / name);
      if (!fs::exists(wanted))
        at.disable_recursion_pending();
      else if (!fs::is_directory(wanted) || !is_folder(*at))
        fail_conflict(*at);
    }
  }

  [[noreturn]] static void fail_conflict(const fs::path& path) {
    fail(ErrorKind::Runtime, "cannot save over ", path.native(),
         ", which is not part of an earlier save. Move it, or choose another folder.");
  }

  /// Each folder comes before what it holds.
  std::vector<std::string> replaced;
  bool has_others = false;
};

void link_tree(const fs::path& from, const fs::path& to, Durability durability) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path place = to / entry.path().filename();
    if (is_folder(entry)) {
      fs::create_directory(place);
      link_tree(entry, place, durability);
    } else if (!is_same_inode(entry, place) && link(entry.path().c_str(), place.c_str()) != 0) {
      fs::copy_file(entry, place);
      sync_if_durable(place, durability);
    }
  }
  sync_if_durable(to, durability);
}

}  // namespace

Workspace::Workspace(fs::path path, const fs::path& target)
    : lock_(path.native() + ".lock", target), path_(std::move(path)) {
  std::error_code error;
  if (lock_.is_held()) fs::remove_all(path_, error);
  if (lock_.is_held() && !error) {
    if (mkdir(path_.c_str(), 0700) != 0) fail_system(target);
    return;
  }
  // Either there are no locks, or another user's killed save left a folder that we cannot clear.
  std::string unique = path_.native() + "-XXXXXX";
  if (mkdtemp(unique.data()) == nullptr) fail_system(target);
  path_ = unique;
}

void Workspace::record_replacement() const { replaced_at_ = lease_clock(); }

Workspace::~Workspace() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  wait_for_leases(replaced_at_);
}

StagedFile::StagedFile(const fs::path& target) : target_(target), path_(target) {
  const fs::file_status status = fs::status(target);
  if (fs::is_directory(status)) fail_system(target, std::errc::is_a_directory);
  if (fs::exists(status) && !fs::is_regular_file(status)) return;
  if (fs::exists(status) && !is_writable(target)) fail_system(target);
  target_ = resolved(target);
  path_ = workspace_.emplace(workspace_beside(target_), target).path() / target_.filename();
}

void StagedFile::commit(Durability durability) const {
  if (!workspace_) return;
  sync_if_durable(path_, durability);
  copy_access(target_, path_);
  if (!fs::exists(target_)) {
    if (!put_in_place(move, path_, target_, durability)) fail_system(target_);
    return;
  }
  if (!fs::is_regular_file(target_) || !put_in_place(exchange, path_, target_, durability)) {
    if (!move(path_, target_)) fail_system(target_);
    after_commit(target_, [&] { sync_if_durable(target_.parent_path(), durability); });
  }
  workspace_->record_replacement();
}

void StagedFile::create(c10::function_ref<void(File&)> fill) const {
  File file = File::create(path_);
  fill(file);
  file.close();
}

void StagedFile::write(c10::function_ref<void(File&)> fill) const {
  create(fill);
  commit();
}

StagedFolder::StagedFolder(const fs::path& target, const fs::path& root)
    : target_(resolved(target)),
      workspace_(workspace_of_folder(root.empty() ? target_ : root), target_),
      path_(workspace_.path() / "pending" / kNew) {
  fs::path folder = root.empty() ? target_ : root;
  recover(folder);
  for (const fs::path& name : target_.lexically_relative(folder)) {
    if (name != ".") recover(folder /= name);
  }
  fs::create_directories(path_);
}

void StagedFolder::commit(const FileNames& previous) {
  publish(previous, Durability::Synced);
  finish(Durability::Synced);
}

void StagedFolder::publish(const FileNames& previous, Durability durability) {
  sync_tree(path_, durability);
  is_published_ = !fs::exists(target_) && put_in_place(move, path_, target_, durability);
  if (is_published_) return;

  const ExistingFiles existing(target_, path_, previous);
  if (!existing.has_others && !existing.replaced.empty() && !holds_working_directory(target_)) {
    copy_access(target_, path_);
    is_published_ = put_in_place(exchange, path_, target_, durability);
  }
  if (!is_published_) {
    const fs::path pending = path_.parent_path();
    std::string names;
    for (const std::string& name : existing.replaced) names.append(name.c_str(), name.size() + 1);
    File list = File::create(pending / kPrevious);
    list.append(names);
    list.close();
    sync_if_durable(pending / kPrevious, durability);
    sync_if_durable(pending, durability);
    is_published_ = put_in_place(move, pending, target_ / kCommitted, durability);
    if (!is_published_) fail_system(target_);
  }
  workspace_.record_replacement();
}

bool StagedFolder::finish(Durability durability) const {
  if (current_version(target_) == target_) return false;
  after_commit(target_, [&] {
    if (durability == Durability::Ordered) sync(target_);
    link_into_place(target_, durability);
  });
  return true;
}

void StagedFolder::recover(const fs::path& folder) const {
  if (current_version(folder) != folder) link_into_place(folder, Durability::Synced);
}

/// The committed version is removed only after all of it is linked, so this can always be rerun.
void StagedFolder::link_into_place(const fs::path& folder, Durability durability) const {
  const fs::path committed = folder / kCommitted;
  const fs::path staged = committed / kNew;
  FileNames previous;
  std::istringstream names(File::open(committed / kPrevious).read(INT32_MAX));
  for (std::string name; std::getline(names, name, '\0');) previous.insert(name);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged)) {
    if (!is_folder(entry)) previous.insert(entry.path().lexically_relative(staged));
  }
  const ExistingFiles existing(folder, staged, previous);
  for (size_t at = existing.replaced.size(); at-- > 0;) {
    const fs::path path = folder / existing.replaced[at];
    // Never unlink a file that both versions share: a writer might take it for replaced.
    if (is_same_inode(path, staged / existing.replaced[at])) continue;
    if (std::remove(path.c_str()) != 0 && errno != ENOTEMPTY && errno != EEXIST) fail_system(path);
  }
  link_tree(staged, folder, durability);
  const fs::path finished = workspace_.path() / "finished";
  fs::rename(committed, finished);
  workspace_.record_replacement();
  sync_if_durable(folder, durability);
  fs::remove_all(finished);
}

bool can_rename_between(const fs::path& folder, const fs::path& inner) {
  for (fs::path at = inner; at != folder; at = at.parent_path()) {
    if (fs::exists(at) && is_mount_point(at)) return false;
  }
  return true;
}

fs::path current_version(const fs::path& folder) {
  const fs::path committed = folder / kCommitted / kNew;
  return status_of(committed) ? committed : folder;
}

void recover(const fs::path& folder) {
  if (current_version(folder) != folder) const StagedFolder recovery(folder);
}

bool is_staging_name(std::string_view name) {
  return name == kCommitted || (name.starts_with('.') && name.find(kSaving) != std::string::npos);
}

}  // namespace tensorgrove::storage
