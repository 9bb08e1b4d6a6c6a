#pragma once

#include <memory>
#include <vector>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// A strided array of objects. It follows the rules of a tensor: views share cells and see each
/// other's writes. That is what keeps a row's text with its row through every operation.
class ObjectArray {
 public:
  /// Every element is `fill`. Cells are allocated only when one comes to differ.
  ObjectArray(Object fill, c10::IntArrayRef sizes);
  /// `items` in row-major order. Throws unless there is one for each element.
  ObjectArray(std::vector<Object> items, c10::IntArrayRef sizes);

  const Layout& layout() const { return layout_; }
  /// The same cells seen through `layout`, which must be derived from this array's.
  ObjectArray view(Layout layout) const { return {cells_, std::move(layout)}; }
  /// Whether one object stands for all elements.
  bool is_uniform() const { return cells_->uniform; }
  /// The first element, or the object that stands for all.
  Object front() const;

  /// The cell of each element, in row-major order.
  std::vector<int64_t> positions() const;
  /// The same as a tensor, for indexing by tensors.
  Tensor position_tensor() const;
  std::vector<Object> read(c10::IntArrayRef positions) const;
  std::vector<Object> items() const { return read(positions()); }
  /// Stores `items` at `positions`. A single item goes to all of them.
  void write(c10::IntArrayRef positions, c10::ArrayRef<Object> items) const;
  /// Makes every element `value`. An array that spans all its cells becomes uniform again.
  void fill(const Object& value) const;

  void visit(Visitor visitor) const;

 private:
  struct Cells {
    int64_t count = 0;
    bool uniform = false;
    std::vector<Object> items;
    Tensor iota;
  };
  ObjectArray(std::shared_ptr<Cells> cells, Layout layout)
      : cells_(std::move(cells)), layout_(std::move(layout)) {}

  std::shared_ptr<Cells> cells_;
  Layout layout_;
};

/// A leaf that holds one object for each element of its batch. It is a node, so that it has a
/// batch size and an identity, but it has no entries.
class NonTensorNode final : public Node {
 public:
  NonTensorNode(Header header, ObjectArray array)
      : Node(Kind::NonTensor, std::move(header)), array_(std::move(array)) {}

  /// Whether elements may differ, as opposed to one object standing for the whole batch.
  bool is_stack() const { return !array_.is_uniform() && !header.batch.empty(); }
  /// Whether the array has the batch's shape. It has not while the batch size is symbolic.
  bool has_layout() const {
    return concrete(header.batch) == c10::IntArrayRef(array_.layout().sizes);
  }
  /// The elements, in the shape of the batch.
  ObjectArray array() const;
  Object front() const { return array_.front(); }
  void set_array(ObjectArray array) { std::swap(array_, array); }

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
