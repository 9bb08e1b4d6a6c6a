#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "tensorgrove/core/error.h"

/// Thin wrappers of system calls. Failures are thrown as `std::filesystem::filesystem_error`.
namespace tensorgrove::storage {

namespace fs = std::filesystem;

using Bytes = std::string_view;
/// Receives a stream of bytes, chunk by chunk.
using ByteSink = c10::function_ref<void(Bytes)>;

/// Throws the error in `errno`, or in `code`.
[[noreturn]] void fail_system(const fs::path& path);
[[noreturn]] void fail_system(const fs::path& path, std::errc code);

/// A system error with a sentence that tells the user what it means for them.
class ExplainedError : public fs::filesystem_error {
 public:
  ExplainedError(const fs::path& path, std::error_code code, const std::string& explanation)
      : filesystem_error(explanation, path, code), explanation_(explanation) {}
  const char* explanation() const { return explanation_.what(); }

 private:
  std::runtime_error explanation_;  // a string that is copied without throwing
};

/// Throws the error for a file whose content is wrong.
template <class... Parts>
[[noreturn]] void fail_damaged(const fs::path& path, const Parts&... parts) {
  fail(ErrorKind::Format, "cannot load ", path.native(), ": ", parts...);
}

/// `path` made absolute, with links followed and no trailing separator. It need not exist.
fs::path resolved(const fs::path& path);

/// Whether `file` is somewhere below `folder`, which must be resolved.
bool lies_in(const fs::path& file, const fs::path& folder);

/// Whether `name` is a relative path that cannot lead out of its folder.
bool stays_inside(std::string_view name);

bool is_writable(const fs::path& path);

struct FileStatus {
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  /// In nanoseconds.
  int64_t modified = 0;

  bool is_same_file(const FileStatus& other) const {
    return device == other.device && inode == other.inode;
  }
  bool operator==(const FileStatus&) const = default;
};

/// Nothing if there is no such file.
std::optional<FileStatus> status_of(const fs::path& path);

/// Tells the file at `path` from any earlier file there: its inode, which alone is soon reused, and
/// its creation time. Empty if there is no such file.
std::string identity_of(const fs::path& path);

/// Waits until a file's content, or a folder's list of names, is on the disk.
void sync(const fs::path& path);

/// An open file.
class File {
 public:
  enum class Access : uint8_t { Read, Write, WriteIfAllowed };

  /// Opens a regular file that exists.
  static File open(const fs::path& path, Access access = Access::Read);
  /// Creates a file. Throws if it exists.
  static File create(const fs::path& path);
  /// A file with no name, in memory.
  static File anonymous();
  /// Takes ownership of the descriptor of an anonymous file.
  static File adopt(int descriptor) { return {{}, descriptor, true}; }

  File(File&& other) noexcept
      : path_(std::move(other.path_)),
        descriptor_(std::exchange(other.descriptor_, -1)),
        is_writable_(other.is_writable_),
        end_(other.end_) {}
  File& operator=(File&&) = delete;
  ~File();

  const fs::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  bool is_writable() const { return is_writable_; }
  FileStatus status() const;

  /// The whole file. Throws if it has more than `limit` bytes.
  std::string read(int64_t limit) const;
  std::string read_at(int64_t offset, int64_t size) const;
  /// Reads into `bytes` until it is full or the file ends. Returns the part that is left unfilled.
  std::span<char> read_into(int64_t offset, std::span<char> bytes) const;
  void write_at(int64_t offset, Bytes bytes) const;
  void resize(int64_t size) const;
  /// Sets a precise modification time. The kernel's is too coarse to tell two saves apart.
  void touch() const;

  /// Where `append` writes next. It starts at zero.
  int64_t end() const { return end_; }
  void append(Bytes bytes);
  /// Appends zeros as a hole, which takes no disk space.
  void skip(int64_t count);
  /// Closes the file, and throws the write errors that a network file system reports only then.
  void close();

 private:
  File(fs::path path, int descriptor, bool is_writable)
      : path_(std::move(path)), descriptor_(descriptor), is_writable_(is_writable) {}

  fs::path path_;
  int descriptor_;
  bool is_writable_;
  int64_t end_ = 0;
};

}  // namespace tensorgrove::storage
