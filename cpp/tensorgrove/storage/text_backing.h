#pragma once

#include "tensorgrove/core/backing.h"
#include "tensorgrove/storage/json.h"
#include "tensorgrove/storage/mmap.h"

/// What makes non-tensor data ("text", for short) follow its rows between processes, as mapped and
/// shared tensors do by themselves.
namespace tensorgrove::storage {

/// Where an array's cells lie among those of its backing. A part that was sent to another process
/// has only some of them.
class CellMap {
 public:
  /// `count` cells in a row, from `first` on.
  CellMap(int64_t first, int64_t count) : first_(first), count_(count) {}
  /// The inverse of `to_json`.
  explicit CellMap(const Json& stored);
  Json to_json() const;
  /// The map of an array whose cells are the elements of `view`.
  CellMap of_view(const ObjectArray& view) const;

  int64_t size() const { return count_; }
  /// Whether the cells lie in a row.
  bool is_range() const { return listed_.empty(); }
  int64_t operator[](int64_t cell) const { return is_range() ? first_ + cell : listed_.at(cell); }
  /// Where those cells lie, or with none, where all do.
  std::vector<int64_t> positions(c10::IntArrayRef cells = {}) const;
  /// The cells that lie among the `count` from `first` on.
  std::vector<int64_t> cells_in(int64_t first, int64_t count) const;

 private:
  explicit CellMap(std::vector<int64_t> listed);

  int64_t first_ = 0;
  int64_t count_ = 0;
  std::vector<int64_t> listed_;
  /// The cells in the order of their positions, once that was needed.
  mutable std::vector<int64_t> sorted_;
};

/// What another process needs to give its copy of a leaf the same backing.
struct TextLink {
  Json description;
  fs::path path;
  /// Of shared memory, or -1.
  int descriptor = -1;
};

class TextBacking : public Backing {
 public:
  /// Whether writes are shared, stay in this process, or are refused.
  virtual MapMode mode() const = 0;
  /// For a leaf with the elements of `view`. Nothing if that would have no backing.
  virtual std::optional<TextLink> link(const ObjectArray& view) = 0;
};

/// Null if it has none.
TextBacking* backing_of(const ObjectArray& array);

/// The files that back a leaf, and how they stood when it was read or written.
struct FolderTie {
  fs::path folder;
  MapMode mode = MapMode::Shared;
  bool allow_pickle = false;
  /// Of the leaf's metadata, and of that above it, which every save of the container replaces.
  std::optional<FileStatus> read;
  std::optional<FileStatus> parent;
  /// A tensor's file of the same save, if there is one.
  fs::path witness;
  std::string witness_identity;
};
void tie_leaf(const TensorDict& leaf, FolderTie tie);

/// Backs the text of `td` by shared memory, unless its writes are shared already. Text whose writes
/// are refused stays so, unless `replaces_refusals`.
TensorDict share_text(const TensorDict& td, bool replaces_refusals = true);

/// Refuses writes to the text of `td`, which came from the one file of `region`, unless that is
/// plainly private.
TensorDict refuse_text_writes(const TensorDict& td, const Region& region);

std::optional<TextLink> link_of(const TensorDict& leaf);
/// Takes over the link's descriptor.
void follow_link(const TensorDict& leaf, const TextLink& link);

/// The parts of `follow_link`.
std::shared_ptr<TextBacking> folder_backing(const TextLink& link, const TensorDict& leaf);
std::shared_ptr<TextBacking> memory_backing(File file, CellMap map, int64_t seen);

/// Throws the error for a write to data that was loaded with no mode.
[[noreturn]] void fail_guarded(const std::string& subject, const fs::path& path);

}  // namespace tensorgrove::storage
