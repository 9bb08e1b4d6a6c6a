#include "tensorgrove/storage/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <sstream>
#include <vector>

namespace tensorgrove::storage {
namespace {

constexpr const char* kSaving = ".tensorgrove-saving";
/// Appears in a folder at the moment of a commit in place. It holds the two below.
constexpr const char* kCommitted = ".tensorgrove-committed";
constexpr const char* kNew = "new";
constexpr const char* kPrevious = "previous";

fs::path beside(const fs::path& target) {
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
    return beside(target);
  }
  if (!fs::is_directory(target)) fail_system(target, std::errc::not_a_directory);
  if (!is_writable(target)) fail_system(target);
  const bool has_room_beside = is_writable(target.parent_path()) && !is_mount_point(target);
  return has_room_beside ? beside(target) : target / kSaving;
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

void make_lasting(const fs::path& path, Durability durability) {
  if (durability == Durability::Synced) sync(path);
}

void sync_tree(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
    sync(entry.path());
  sync(folder);
}

/// What stands in a target folder. Links are not followed, so nothing outside it is ever listed.
struct Survey {
  Survey(const fs::path& target, const fs::path& staged, const FileNames& previous) {
    const size_t start = (target / "").native().size();
    for (auto at = fs::recursive_directory_iterator(target); at != fs::end(at); ++at) {
      std::string name = at->path().native().substr(start);
      if (previous.contains(name)) {
        if (!at->is_symlink() && !is_writable(at->path())) fail_system(at->path());
        if (is_folder(*at) && fs::is_regular_file(staged / name)) {
          // A file takes the place of this folder, which must then have nothing to keep.
          for (const fs::directory_entry& inner : fs::recursive_directory_iterator(*at)) {
            if (!previous.contains(inner.path().native().substr(start))) in_the_way(inner);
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
        in_the_way(*at);
    }
  }

  [[noreturn]] static void in_the_way(const fs::path& path) {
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
    } else if (link(entry.path().c_str(), place.c_str()) != 0) {
      fs::copy_file(entry, place);
      make_lasting(place, durability);
    }
  }
  make_lasting(to, durability);
}

}  // namespace

Workspace::Workspace(fs::path path, const fs::path& target) : path_(std::move(path)) {
  if (claim(target)) {
    for (const fs::directory_entry& left : fs::directory_iterator(path_)) fs::remove_all(left);
    return;
  }
  std::string unique = path_.native() + "-XXXXXX";
  if (mkdtemp(unique.data()) == nullptr) fail_system(target);
  path_ = unique;
}

/// False if the folder is another user's, or the file system has no locks.
bool Workspace::claim(const fs::path& target) {
  while (true) {
    if (mkdir(path_.c_str(), 0700) != 0 && errno != EEXIST) fail_system(target);
    const int folder = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 && errno == ENOENT) continue;
    if (folder < 0) return false;
    struct stat held{};
    struct stat named{};
    const bool is_ours = fstat(folder, &held) == 0 && held.st_uid == geteuid();
    const int error = !is_ours ? EPERM : flock(folder, LOCK_EX) == 0 ? 0 : errno;
    // The saver that we waited for removes the folder when it is done.
    if (error == 0 && lstat(path_.c_str(), &named) == 0 && named.st_ino == held.st_ino) {
      lock_ = folder;
      return true;
    }
    close(folder);
    if (error == 0 || error == EINTR) continue;
    if (error != EPERM) rmdir(path_.c_str());
    return false;
  }
}

Workspace::~Workspace() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  if (lock_ < 0) return;
  flock(lock_, LOCK_UN);  // closing is not enough if a forked child has it open
  close(lock_);
}

StagedFile::StagedFile(const fs::path& target) : target_(target), path_(target) {
  const fs::file_status status = fs::status(target);
  if (fs::is_directory(status)) fail_system(target, std::errc::is_a_directory);
  if (fs::exists(status) && !fs::is_regular_file(status)) return;
  if (fs::exists(status) && !is_writable(target)) fail_system(target);
  target_ = resolved(target);
  path_ = workspace_.emplace(beside(target_), target).path() / target_.filename();
}

void StagedFile::commit(Durability durability) const {
  if (!workspace_) return;
  make_lasting(path_, durability);
  copy_access(target_, path_);
  if (std::rename(path_.c_str(), target_.c_str()) != 0) fail_system(target_);
  make_lasting(target_.parent_path(), durability);
}

void StagedFile::write(c10::function_ref<void(File&)> fill, Durability durability) const {
  File file = File::create(path_);
  fill(file);
  file.close();
  commit(durability);
}

StagedFolder::StagedFolder(const fs::path& target)
    : target_(resolved(target)),
      workspace_(workspace_of_folder(target_), target_),
      path_(workspace_.path() / "pending" / kNew) {
  if (current_version(target_) != target_) finish(Durability::Synced);
  fs::create_directories(path_);
}

void StagedFolder::commit(const FileNames& previous, Durability durability) const {
  if (durability == Durability::Synced) sync_tree(path_);
  if (!fs::exists(target_) && std::rename(path_.c_str(), target_.c_str()) == 0)
    return make_lasting(target_.parent_path(), durability);

  const Survey survey(target_, path_, previous);
  if (!survey.has_others && !survey.replaced.empty() && !holds_working_directory(target_)) {
    copy_access(target_, path_);
    if (exchange(path_, target_)) return make_lasting(target_.parent_path(), durability);
  }
  const fs::path pending = path_.parent_path();
  File list = File::create(pending / kPrevious);
  for (const std::string& name : survey.replaced) list.append({name.c_str(), name.size() + 1});
  list.close();
  make_lasting(pending / kPrevious, durability);
  make_lasting(pending, durability);
  fs::rename(pending, target_ / kCommitted);
  make_lasting(target_, durability);
  finish(durability);
}

/// The committed version stays whole until it stands in place too, so this can always start again.
void StagedFolder::finish(Durability durability) const {
  const fs::path committed = target_ / kCommitted;
  const fs::path staged = committed / kNew;
  FileNames previous;
  std::istringstream names(File::open(committed / kPrevious).read(INT32_MAX));
  for (std::string name; std::getline(names, name, '\0');) previous.insert(name);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(staged)) {
    if (!is_folder(entry)) previous.insert(entry.path().lexically_relative(staged));
  }
  const Survey survey(target_, staged, previous);
  for (size_t at = survey.replaced.size(); at-- > 0;) {
    const fs::path path = target_ / survey.replaced[at];
    if (std::remove(path.c_str()) != 0 && errno != ENOTEMPTY && errno != EEXIST) fail_system(path);
  }
  link_tree(staged, target_, durability);
  fs::rename(committed, workspace_.path() / "finished");
  make_lasting(target_, durability);
  fs::remove_all(workspace_.path() / "finished");
}

fs::path current_version(const fs::path& folder) {
  const fs::path committed = folder / kCommitted / kNew;
  return status_of(committed) ? committed : folder;
}

void settle(const fs::path& folder) {
  if (current_version(folder) != folder) const StagedFolder finishing(folder);
}

bool is_staging_name(std::string_view name) {
  return name == kCommitted || (name.starts_with('.') && name.find(kSaving) != std::string::npos);
}

}  // namespace tensorgrove::storage
