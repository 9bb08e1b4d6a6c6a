#pragma once

#include <atomic>
#include <memory>

#include "tensorgrove/core/index.h"
#include "tensorgrove/storage/files.h"

/// Memory-mapped tensors. The storage records its file, so every view of it knows the file too.
namespace tensorgrove::storage {

enum class MapMode : uint8_t {
  /// Writes stay in this process.
  Private,
  /// Writes reach the file.
  Shared,
  /// Like Private, but assignments, which may be meant for the file, throw. Arithmetic is allowed.
  Guarded,
  /// Shared, or Guarded if the file is read-only.
  SharedIfWritable,
};

/// One `mmap` of a file, which may hold several tensors.
class Region {
 public:
  /// Maps the first `size` bytes of `file`, whose path is `path`, or empty if it is anonymous. The
  /// mapping is shared if the file is open for writing, and else has the mode `otherwise`.
  Region(File file, int64_t size, fs::path path, MapMode otherwise = MapMode::Private);
  /// Maps the file, or its first `size` bytes. A staged file gives the `final_path` it will have.
  static std::shared_ptr<const Region> open(const fs::path& path, MapMode mode,
                                            std::optional<int64_t> size = {},
                                            fs::path final_path = {});
  ~Region();

  Bytes bytes() const { return {data_, size_}; }
  char* data() const { return data_; }
  /// Empty for anonymous memory.
  const fs::path& path() const { return path_; }
  const FileStatus& status() const { return status_; }
  /// Never SharedIfWritable.
  MapMode mode() const { return mode_; }
  bool is_shared() const { return mode_ == MapMode::Shared; }
  /// The open file behind anonymous memory, whose descriptor other processes need.
  const std::optional<File>& anonymous_file() const { return anonymous_file_; }
  /// Whether its path still leads to this file.
  bool is_current() const;

  /// The time until which writes skip the check for a replaced file: see lease.h.
  mutable std::atomic<int64_t> lease_end = 0;

 private:
  char* data_ = nullptr;
  size_t size_;
  fs::path path_;
  FileStatus status_;
  MapMode mode_;
  std::optional<File> anonymous_file_;
};

/// The part of a region that one tensor storage covers.
struct Window {
  enum class Kind : uint8_t {
    /// A file of one tensor, or anonymous memory.
    Whole,
    /// An entry of an archive.
    Entry,
    /// Mapped only for speed: it behaves as ordinary memory.
    Plain,
  };

  std::shared_ptr<const Region> region;
  int64_t offset = 0;
  Kind kind = Kind::Whole;
};

/// Null unless `tensor` is memory-mapped. A Plain window counts as not mapped.
const Window* window_of(const Tensor& tensor);

/// A contiguous tensor at the start of `window`. Throws if it does not fit, or is misaligned.
Tensor view_window(Window window, c10::IntArrayRef sizes, at::ScalarType dtype);

/// Like `view_window`, but misaligned data in a private mapping is copied.
Tensor view_or_copy(Window window, c10::IntArrayRef sizes, at::ScalarType dtype);

/// A contiguous tensor over the start of a file that has no header.
Tensor map_file(const fs::path& path, c10::IntArrayRef sizes, at::ScalarType dtype,
                MapMode mode = MapMode::SharedIfWritable);

/// Zeros in memory that child processes share. Pages are allocated when first written.
Tensor map_anonymous(c10::IntArrayRef sizes, at::ScalarType dtype);

/// Whether `tensor` is contiguous and covers the whole of a shared mapping.
bool is_whole_file(const Tensor& tensor);

/// The bytes that a contiguous tensor takes. Throws if a size is negative, or that overflows.
int64_t byte_count(c10::IntArrayRef sizes, at::ScalarType dtype);

}  // namespace tensorgrove::storage
