#pragma once

#include <atomic>
#include <memory>

#include "tensorgrove/core/index.h"
#include "tensorgrove/storage/files.h"

/// Tensors whose memory is a file. The storage knows its file, and so every view does.
namespace tensorgrove::storage {

enum class MapMode : uint8_t {
  /// Writes stay in this process.
  Private,
  /// Writes reach the file.
  Shared,
  /// Private, and a write that could be meant for the file is refused. Arithmetic is allowed.
  Guarded,
  /// Shared, or Guarded if the file is read-only.
  SharedIfWritable,
};

/// A mapped file.
class Region {
 public:
  /// The first `size` bytes of `file`, which goes by `path`. One with no name is kept open. It is
  /// shared if the file is open for writing, and else has the mode `otherwise`.
  Region(File file, int64_t size, fs::path path, MapMode otherwise = MapMode::Private);
  /// The whole file, or its first `size` bytes. Throws if it has fewer.
  static std::shared_ptr<const Region> open(const fs::path& path, MapMode mode,
                                            std::optional<int64_t> size = {},
                                            fs::path final_path = {});
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  Bytes bytes() const { return {data_, size_}; }
  char* data() const { return data_; }
  /// Empty if it has no name.
  const fs::path& path() const { return path_; }
  const FileStatus& status() const { return status_; }
  /// Never SharedIfWritable.
  MapMode mode() const { return mode_; }
  bool is_shared() const { return mode_ == MapMode::Shared; }
  /// The file of one with no name.
  const std::optional<File>& kept() const { return kept_; }
  /// Whether its path still leads to this file.
  bool is_current() const;

  /// Until when it need not ask again whether its file was replaced: see lease.h.
  mutable std::atomic<int64_t> lease_end = 0;

 private:
  char* data_ = nullptr;
  size_t size_;
  fs::path path_;
  FileStatus status_;
  MapMode mode_;
  std::optional<File> kept_;
};

/// The part of a region that a storage is.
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

/// Null unless `tensor` is memory-mapped, which a Plain window does not count as.
const Window* window_of(const Tensor& tensor);

/// A contiguous tensor at the start of `window`. Throws if it does not fit, or is misaligned.
Tensor view_window(Window window, c10::IntArrayRef sizes, at::ScalarType dtype);

/// The same for a place that a file states, which is copied from if it is misaligned.
Tensor view_or_copy(Window window, c10::IntArrayRef sizes, at::ScalarType dtype);

/// A contiguous tensor over the start of a file that has no header.
Tensor map_file(const fs::path& path, c10::IntArrayRef sizes, at::ScalarType dtype,
                MapMode mode = MapMode::SharedIfWritable);

/// Zeros in memory that child processes share. Pages take room once they are written.
Tensor map_anonymous(c10::IntArrayRef sizes, at::ScalarType dtype);

/// Whether `tensor` is, in order, all that its shared mapping of a file holds.
bool is_whole_file(const Tensor& tensor);

/// The bytes that a contiguous tensor takes. Throws if a size is negative, or that overflows.
int64_t byte_count(c10::IntArrayRef sizes, at::ScalarType dtype);

}  // namespace tensorgrove::storage
