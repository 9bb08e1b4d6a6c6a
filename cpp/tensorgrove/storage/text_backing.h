#pragma once

#include "tensorgrove/core/backing.h"
#include "tensorgrove/storage/json.h"
#include "tensorgrove/storage/mmap.h"

/// Shares non-tensor data ("text", for short) between processes. Mapped and shared tensors get this
/// from their memory, but objects need a backing in files or in shared memory.
namespace tensorgrove::storage {

/// Maps an array's cells to positions in its backing. A slice that was sent to another process has
/// only some of the backing's cells.
class CellMap {
 public:
  /// The range of `count` positions from `first` on.
  CellMap(int64_t first, int64_t count) : first_(first), count_(count) {}
  /// The inverse of `to_json`.
  explicit CellMap(const Json& stored);
  Json to_json() const;
  /// The map for a new array that holds just the elements of `view`.
  CellMap of_view(const ObjectArray& view) const;

  int64_t size() const { return count_; }
  /// Whether the positions are consecutive.
  bool is_range() const { return listed_.empty(); }
  int64_t operator[](int64_t cell) const { return is_range() ? first_ + cell : listed_.at(cell); }
  /// The positions of `cells`, or of all cells if that is empty.
  std::vector<int64_t> positions(c10::IntArrayRef cells = {}) const;
  /// The cells whose positions are in the range of `count` from `first` on.
  std::vector<int64_t> cells_in(int64_t first, int64_t count) const;

 private:
  explicit CellMap(std::vector<int64_t> listed);

  int64_t first_ = 0;
  int64_t count_ = 0;
  std::vector<int64_t> listed_;
  /// The cells sorted by position. It is filled on first use.
  mutable std::vector<int64_t> sorted_;
};

/// What another process needs to give its copy of a leaf the same backing.
struct TextLink {
  Json description;
  fs::path path;
  /// The file descriptor of the shared memory, or -1.
  int descriptor = -1;
};

class TextBacking : public Backing {
 public:
  /// Whether writes are shared, stay in this process, or are refused.
  virtual MapMode mode() const = 0;
  /// The link for a copy of `view`. Nothing if the copy should have no backing.
  virtual std::optional<TextLink> link(const ObjectArray& view) = 0;
};

/// Null if it has none.
TextBacking* backing_of(const ObjectArray& array);

/// The files that back a leaf, and their status when it last read or wrote them.
struct TextSource {
  fs::path folder;
  MapMode mode = MapMode::Shared;
  bool allow_pickle = false;
  /// The status of the leaf's `meta.json`, and of its parent's, which every save replaces.
  std::optional<FileStatus> read;
  std::optional<FileStatus> parent;
  /// A tensor's file from the same save, if any. It survives an append, but not another save.
  fs::path tensor_file;
  std::string tensor_identity;
};
void attach_text(const TensorDict& leaf, TextSource source);

/// Backs the text of `td` by shared memory, unless it is shared already. Read-only text stays
/// read-only, unless `replaces_refusals`.
TensorDict share_text(const TensorDict& td, bool replaces_refusals = true);

/// Makes the text of `td`, which came from `region`, read-only, unless that is mapped privately.
TensorDict refuse_text_writes(const TensorDict& td, const Region& region);

std::optional<TextLink> link_of(const TensorDict& leaf);
/// Gives an unpickled `leaf` the backing that `link` describes. Takes over its descriptor.
void follow_link(const TensorDict& leaf, const TextLink& link);

/// The two kinds of backing that `follow_link` can make.
std::shared_ptr<TextBacking> folder_backing(const TextLink& link, const TensorDict& leaf);
std::shared_ptr<TextBacking> memory_backing(File file, CellMap map, int64_t seen);

/// Throws the error for a write to data that was loaded with no mode.
[[noreturn]] void fail_guarded(const std::string& subject, const fs::path& path);

}  // namespace tensorgrove::storage
