#include "tensorgrove/storage/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "tensorgrove/storage/object_codec.h"

namespace tensorgrove::storage {
namespace {

/// Opens or creates the lock file. Returns -1 if its holder removed it meanwhile.
int open_lock(const fs::path& path, const fs::path& target) {
  int descriptor =
      ::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
  if (descriptor >= 0) {
    fchmod(descriptor, 0666);  // other users of the folder wait on it too
    return descriptor;
  }
  if (errno != EACCES || !is_writable(path.parent_path())) fail_system(target);
  descriptor = ::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0 && errno != ENOENT) fail_system(path);
  return descriptor;
}

}  // namespace

FileLock::FileLock(fs::path path, const fs::path& target) : path_(std::move(path)) {
  while (true) {
    const int descriptor = open_lock(path_, target);
    if (descriptor < 0) continue;
    const int error = flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    // The holder that we waited for removes the file when it is done.
    struct stat held{};
    struct stat named{};
    if (error == 0 && fstat(descriptor, &held) == 0 && lstat(path_.c_str(), &named) == 0 &&
        named.st_ino == held.st_ino) {
      descriptor_ = descriptor;
      return;
    }
    close(descriptor);
    if (error != 0 && error != EWOULDBLOCK && error != EINTR && error != ESTALE) {
      unlink(path_.c_str());
      return;
    }
    // Poll, since Ctrl-C cannot end a blocking wait once a library such as Polars sets SA_RESTART.
    codec().check_interrupt();
    if (error == EWOULDBLOCK) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

FileLock::~FileLock() {
  if (descriptor_ < 0) return;
  unlink(path_.c_str());
  flock(descriptor_, LOCK_UN);  // closing is not enough if a forked child has it open
  close(descriptor_);
}

}  // namespace tensorgrove::storage
