#pragma once

#include <memory>
#include <vector>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

class Backing;

/// A set of dimensions. Those past the 64th, which no tensor has, count as one.
class DimSet {
 public:
  DimSet() = default;
  /// The first `rank` dimensions.
  static DimSet first(size_t rank) { return DimSet(rank < 64 ? bit(rank) - 1 : UINT64_MAX); }

  bool empty() const { return bits_ == 0; }
  bool has(size_t dim) const { return (bits_ & bit(dim)) != 0; }
  bool meets(DimSet other) const { return (bits_ & other.bits_) != 0; }
  DimSet operator|(DimSet other) const { return DimSet(bits_ | other.bits_); }
  void add(size_t dim) { bits_ |= bit(dim); }
  /// The dimensions from `from` on, renumbered to start at `to`.
  DimSet moved(size_t from, size_t to) const {
    return from < 64 && to < 64 ? DimSet((bits_ >> from) << to) : *this;
  }
  DimSet below(size_t dim) const { return DimSet(bits_ & first(dim).bits_); }

 private:
  explicit DimSet(uint64_t bits) : bits_(bits) {}
  static uint64_t bit(size_t dim) { return uint64_t{1} << std::min<size_t>(dim, 63); }
  uint64_t bits_ = 0;
};

/// A strided array of objects, which are stored in cells. As with a tensor, views share the cells
/// and see each other's writes, so non-tensor data follows its rows through every operation.
class ObjectArray {
 public:
  /// Every element is `fill`. A cell for each is allocated only when a different value is written.
  ObjectArray(Object fill, c10::IntArrayRef sizes);
  /// `items` in row-major order. Throws unless there is one for each element.
  ObjectArray(std::vector<Object> items, c10::IntArrayRef sizes);

  const Layout& layout() const { return layout_; }
  /// The same cells seen through `layout`, which must be derived from this array's.
  ObjectArray view(Layout layout, DimSet listed) const {
    return {cells_, std::move(layout), listed};
  }
  /// The dimensions that list a value for each position. With none, the array reads as one value.
  /// So indexing a stack of containers gives back the single value that each container had.
  DimSet listed() const {
    return current().written ? DimSet::first(layout_.sizes.size()) : listed_;
  }
  /// The same elements, with other listed dimensions.
  ObjectArray listing(DimSet listed) const { return view(layout_, listed); }
  /// Whether one object stands for all elements.
  bool is_uniform() const { return current().uniform; }
  /// `is_uniform`, without first refreshing from the backing.
  bool is_uniform_here() const { return cells_->uniform; }
  /// The first element, or the object that stands for all.
  Object front() const;

  /// The cell of each element, in row-major order.
  std::vector<int64_t> positions() const;
  /// The same as a tensor, for indexing by tensors.
  Tensor position_tensor() const;
  std::vector<Object> read(c10::IntArrayRef positions) const;
  std::vector<Object> items() const { return read(positions()); }
  /// Stores `items` at `positions`. A single item goes to all of them. Neither this nor `fill`
  /// updates the backing: `leaf::Writes` does.
  void write(c10::IntArrayRef positions, c10::ArrayRef<Object> items) const;
  /// Makes every element `value`. An array that covers its cells becomes uniform again.
  void fill(const Object& value) const;

  /// A number that grows with each write to the cells.
  uint64_t version() const { return current().version; }
  /// The cells that were written after `version`. Nothing if they are too many to have been noted.
  std::optional<c10::IntArrayRef> written_since(uint64_t version) const;
  /// Adds the rows of `more`, whose other dimensions must be the same, after the last cell. Returns
  /// false, and changes nothing, unless this lists all its cells in order and has no backing.
  bool extend(const ObjectArray& more);

  bool has_cells_of(const ObjectArray& other) const { return cells_ == other.cells_; }
  /// Whether every cell is exactly one of the elements, in any order.
  bool covers_its_cells() const;
  /// Whether, besides, the elements are in the order of the cells.
  bool spans_its_cells() const;
  /// A contiguous copy that holds the same objects.
  ObjectArray with_own_cells() const;
  /// All the cells, in one dimension.
  ObjectArray all_cells() const { return view(Layout::contiguous(cells_->count), {}); }
  /// The copy of the cells that other processes see, or null.
  const std::shared_ptr<Backing>& backing() const { return cells_->backing; }
  void set_backing(std::shared_ptr<Backing> backing) const { cells_->backing.swap(backing); }

  void visit(Visitor visitor) const;

 private:
  struct Cells {
    int64_t count = 0;
    bool uniform = false;
    bool written = false;
    std::vector<Object> items;
    uint64_t version = 0;
    /// The positions of the latest writes, one for each step of `version`.
    std::vector<int64_t> recent;
    Tensor iota;
    std::shared_ptr<Backing> backing;
  };
  /// The cells, after refreshing them from the backing.
  const Cells& current() const {
    if (cells_->backing) [[unlikely]]
      refresh();
    return *cells_;
  }
  void refresh() const;
  ObjectArray(std::shared_ptr<Cells> cells, Layout layout, DimSet listed)
      : cells_(std::move(cells)), layout_(std::move(layout)), listed_(listed) {}

  std::shared_ptr<Cells> cells_;
  Layout layout_;
  DimSet listed_;
};

/// A leaf that holds one object for each element of its batch. It is a node, so that it has a
/// batch size and an identity, but it has no entries.
class NonTensorNode final : public Node {
 public:
  NonTensorNode(Header header, ObjectArray array)
      : Node(Kind::NonTensor, std::move(header)), array_(std::move(array)) {}

  /// Whether elements may differ, as opposed to one object standing for the whole batch.
  bool is_stack() const { return !array_.listed().empty() && !header.batch.empty(); }
  /// Whether the array has the batch's shape. False while the batch size is symbolic.
  bool has_layout() const {
    return concrete(header.batch) == c10::IntArrayRef(array_.layout().sizes);
  }
  /// The elements, in the shape of the batch.
  ObjectArray array() const;
  Object front() const { return array_.front(); }
  void set_array(ObjectArray array) {
    std::swap(array_, array);
    next_generation();
  }
  /// Adds `rows` before row `position`. At the end that takes no longer as the data grows.
  void insert(int64_t position, const ObjectArray& rows);

  void visit(Visitor visitor) const override;
  void clear() override;

 private:
  ObjectArray array_;
};

/// A leaf in which `value` stands for every element of the header's batch.
TensorDict non_tensor(Object value, Header header = {});

/// A leaf with the elements of `array`. The array's shape replaces the header's batch size.
TensorDict non_tensor(ObjectArray array, Header header = {});

/// `td` as a non-tensor leaf. Throws if it is a container.
NonTensorNode& as_non_tensor(const TensorDict& td);

}  // namespace tensorgrove
