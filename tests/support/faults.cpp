// A library to preload, which makes one chosen call that changes files fail, or kills the process
// there. faults.py drives it.

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <string>
#include <string_view>

namespace {

std::array<char, 4096> watched{};
std::atomic<int> calls_left = 0;
std::atomic<bool> was_reached = false;
bool kills = false;
bool has_exchange = true;

bool is_watched(std::string_view path) { return path.starts_with(watched.data()); }

bool is_watched(int descriptor) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return readlink(link.c_str(), path.data(), path.size() - 1) > 0 && is_watched(path.data());
}

/// Whether this is the chosen call, which must then fail.
template <class... Files>
bool strikes(Files... files) {
  if (calls_left <= 0 || !(is_watched(files) || ...)) return false;
  if (--calls_left != 0) return false;
  was_reached = true;
  if (kills) kill(getpid(), SIGKILL);
  errno = ENOSPC;
  return true;
}

template <class Result, class... Arguments>
Result call(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(RTLD_NEXT, name))(arguments...);
}

int open_file(const char* name, const char* path, unsigned flags, va_list rest) {
  constexpr auto kCreates = static_cast<unsigned>(O_CREAT);
  constexpr auto kTemporary = static_cast<unsigned>(O_TMPFILE);
  const bool has_mode = (flags & kCreates) != 0 || (flags & kTemporary) == kTemporary;
  const unsigned mode = has_mode ? va_arg(rest, unsigned) : 0;
  return has_mode && strikes(path) ? -1 : call<int>(name, path, flags, mode);
}

}  // namespace

// Each replaces the C library's function that its label names.
// NOLINTBEGIN(bugprone-macro-parentheses, misc-use-internal-linkage)
#define INTERCEPT(Result, name, parameters, files, ...)           \
  Result intercepted_##name parameters __asm__(#name);            \
  Result intercepted_##name parameters {                          \
    return strikes files ? -1 : call<Result>(#name, __VA_ARGS__); \
  }

#define INTERCEPT_OPEN(name)                                               \
  int intercepted_##name(const char* path, int flags, ...) __asm__(#name); \
  int intercepted_##name(const char* path, int flags, ...) {               \
    va_list rest;                                                          \
    va_start(rest, flags);                                                 \
    const int descriptor = open_file(#name, path, flags, rest);            \
    va_end(rest);                                                          \
    return descriptor;                                                     \
  }

using Path = const char*;
using Data = const void*;

extern "C" {

INTERCEPT(ssize_t, write, (int file, Data data, size_t size), (file), file, data, size)
INTERCEPT(ssize_t, pwrite, (int file, Data data, size_t size, off_t at), (file), file, data, size,
          at)
INTERCEPT(ssize_t, pwrite64, (int file, Data data, size_t size, off_t at), (file), file, data, size,
          at)
INTERCEPT(int, ftruncate, (int file, off_t size), (file), file, size)
INTERCEPT(int, ftruncate64, (int file, off_t size), (file), file, size)
INTERCEPT(int, rename, (Path from, Path to), (to), from, to)
INTERCEPT(int, link, (Path from, Path to), (to), from, to)
INTERCEPT(int, linkat, (int in, Path from, int into, Path to, int flags), (to), in, from, into, to,
          flags)
INTERCEPT(int, mkdir, (Path path, mode_t mode), (path), path, mode)
INTERCEPT(int, rmdir, (Path path), (path), path)
INTERCEPT(int, remove, (Path path), (path), path)
INTERCEPT(int, unlink, (Path path), (path), path)
INTERCEPT(int, unlinkat, (int in, Path path, int flags), (in, path), in, path, flags)
INTERCEPT_OPEN(open)    // NOLINT(cert-dcl50-cpp, modernize-avoid-variadic-functions)
INTERCEPT_OPEN(open64)  // NOLINT(cert-dcl50-cpp, modernize-avoid-variadic-functions)

// These can fail or kill, but never wait for the disk: a kill loses nothing that was written.
int intercepted_fsync(int file) __asm__("fsync");
int intercepted_fsync(int file) { return strikes(file) ? -1 : 0; }
int intercepted_fdatasync(int file) __asm__("fdatasync");
int intercepted_fdatasync(int file) { return intercepted_fsync(file); }

int intercepted_exchange(int in, Path from, int into, Path to, unsigned flags) __asm__("renameat2");
int intercepted_exchange(int in, Path from, int into, Path to, unsigned flags) {
  if (has_exchange) return strikes(to) ? -1 : call<int>("renameat2", in, from, into, to, flags);
  errno = EINVAL;
  return -1;
}

/// Chooses the `number`th call from now on that changes a file below `folder`.
void arm_fault(const char* folder, int number, bool by_killing) {
  watched = {};
  std::string_view(folder).copy(watched.data(), watched.size() - 1);
  kills = by_killing;
  was_reached = false;
  calls_left = number;
}

bool fault_was_reached() { return was_reached; }

/// Without it, the file system is like NFS, which cannot exchange two names.
void allow_exchange(bool allowed) { has_exchange = allowed; }
}
// NOLINTEND(bugprone-macro-parentheses, misc-use-internal-linkage)
