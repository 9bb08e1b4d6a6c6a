#include "tensorgrove/storage/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace tensorgrove::storage {
namespace {

FileStatus to_status(const struct stat& info) {
#ifdef __APPLE__
  const timespec& time = info.st_mtimespec;
#else
  const timespec& time = info.st_mtim;
#endif
  return {.device = static_cast<uint64_t>(info.st_dev),
          .inode = info.st_ino,
          .size = info.st_size,
          .modified = (time.tv_sec * 1'000'000'000) + time.tv_nsec};
}

}  // namespace

void fail_system(const fs::path& path) { fail_system(path, static_cast<std::errc>(errno)); }

void fail_system(const fs::path& path, std::errc code) {
  throw fs::filesystem_error("tensorgrove", path, std::make_error_code(code));
}

fs::path resolved(const fs::path& path) {
  if (path.empty()) fail_system(path, std::errc::no_such_file_or_directory);
  const fs::path whole = fs::weakly_canonical(fs::absolute(path));
  return whole.has_filename() ? whole : whole.parent_path();
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return resolved(file).native().starts_with((folder / "").native());
}

bool stays_inside(std::string_view name) {
  if (name.empty() || name.find('\0') != std::string_view::npos) return false;
  const fs::path path(name);
  return path.is_relative() && std::ranges::none_of(path, [](const fs::path& part) {
           return part == ".." || part == ".";
         });
}

bool is_writable(const fs::path& path) {
  return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0;
}

std::optional<FileStatus> status_of(const fs::path& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) == 0) return to_status(info);
  if (errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG && errno != ELOOP)
    fail_system(path);
  return std::nullopt;
}

std::string identity_of(const fs::path& path) {
#ifdef STATX_BTIME
  struct statx info{};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_INO | STATX_BTIME, &info) == 0)
    return c10::str(info.stx_ino, ":", info.stx_btime.tv_sec, ".", info.stx_btime.tv_nsec);
#endif
  const std::optional<FileStatus> status = status_of(path);
  return status ? std::to_string(status->inode) : "";
}

void sync(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_system(path);
#ifdef F_FULLFSYNC
  // On macOS, fsync leaves the data in the drive's cache. Not every file system has this.
  const bool is_synced = fcntl(descriptor, F_FULLFSYNC) == 0 || fsync(descriptor) == 0;
#else
  const bool is_synced = fsync(descriptor) == 0;
#endif
  // Some file systems cannot sync a folder.
  const int error = is_synced || errno == EINVAL ? 0 : errno;
  ::close(descriptor);
  if (error != 0) fail_system(path, static_cast<std::errc>(error));
}

File File::open(const fs::path& path, Access access) {
  // Without O_NONBLOCK, a pipe in the place of a file would be waited on for ever.
  const int flags =
      access == Access::Read ? O_RDONLY | O_CLOEXEC | O_NONBLOCK : O_RDWR | O_CLOEXEC | O_NONBLOCK;
  const int descriptor = ::open(path.c_str(), flags);
  if (descriptor >= 0) return {path, descriptor, access != Access::Read};
  const bool is_refused = errno == EACCES || errno == EROFS || errno == EPERM;
  if (access == Access::WriteIfAllowed && is_refused) return open(path);
  fail_system(path);
}

File File::create(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_system(path);
  return {path, descriptor, true};
}

File File::anonymous() {
#ifdef __linux__
  const int descriptor = memfd_create("tensorgrove", MFD_CLOEXEC);
#else
  std::string name = fs::temp_directory_path() / "tensorgrove-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor >= 0) unlink(name.c_str());
#endif
  if (descriptor < 0) fail_system("shared memory");
  return {{}, descriptor, true};
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

FileStatus File::status() const {
  struct stat info{};
  if (fstat(descriptor_, &info) != 0) fail_system(path_);
  if (S_ISDIR(info.st_mode)) fail_system(path_, std::errc::is_a_directory);
  if (!S_ISREG(info.st_mode)) fail_damaged(path_, "it is not a regular file");
  return to_status(info);
}

std::string File::read(int64_t limit) const {
  const int64_t size = status().size;
  if (size > limit) fail_damaged(path_, "it has ", size, " bytes, and the limit is ", limit);
  return read_at(0, size);
}

std::span<char> File::read_into(int64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), offset);
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system(path_);
    bytes = bytes.subspan(count);
    offset += count;
  }
  return bytes;
}

std::string File::read_at(int64_t offset, int64_t size) const {
  std::string text(size, '\0');
  if (!read_into(offset, text).empty()) fail_damaged(path_, "it was cut short while it was read");
  return text;
}

void File::write_at(int64_t offset, Bytes bytes) const {
  constexpr size_t kMaxChunk = size_t{1} << 30U;
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), std::min(bytes.size(), kMaxChunk), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_system(path_);
    bytes.remove_prefix(count);
    offset += count;
  }
}

void File::resize(int64_t size) const {
  if (ftruncate(descriptor_, size) != 0) fail_system(path_);
}

void File::touch() const {
  std::array<timespec, 2> times{};
  clock_gettime(CLOCK_REALTIME, times.data());
  times[1] = times[0];
  futimens(descriptor_, times.data());
}

void File::append(Bytes bytes) {
  write_at(end_, bytes);
  end_ += std::ssize(bytes);
}

void File::skip(int64_t count) {
  if (count > 0) resize(end_ += count);
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail_system(path_);
}

}  // namespace tensorgrove::storage
