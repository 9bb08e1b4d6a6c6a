#pragma once

#include "tensorgrove/leaf/batch_view.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove::leaf {

/// How many dimensions the items of `index` consume, not counting an ellipsis.
size_t dims_taken(IndexRef index);

inline bool is_mask(const Tensor& tensor) {
  return tensor.scalar_type() == at::kBool || tensor.scalar_type() == at::kByte;
}

/// `index` with one item for each dimension of `batch`, and so no ellipsis.
Index expand_ellipsis(ShapeRef batch, IndexRef index);

/// An index, checked and resolved against a batch size once for all leaves. As in torch, its
/// integers and slices make a view, which its tensors then index.
class Selection {
 public:
  /// Throws if the index does not fit `batch`. CPU positions are bounds-checked here, so that a
  /// write cannot fail halfway.
  Selection(const Router& router, ShapeRef batch, IndexRef index);

  const BatchView& view() const { return view_; }
  /// Whether no tensor takes part, so that the result is a view.
  bool is_basic() const { return tensors_.empty(); }
  /// Positions for the leading dimensions of the view; undefined where one is kept whole.
  c10::ArrayRef<Tensor> tensors() const { return tensors_; }
  /// The same on `device`, to which they are moved once for all leaves.
  c10::ArrayRef<Tensor> tensors_on(at::Device device) const;
  /// The non-negative positions among the view's leading dimensions, taken as one. Undefined unless
  /// the tensors index just those, and are readable CPU memory.
  const Tensor& rows() const { return rows_; }
  /// Where the view lies in `tensor`. Dimensions that `rows` takes as one are merged. Returns false
  /// if the tensor does not fit the batch size, or its strides do not allow the merge.
  bool locate(const Tensor& tensor, Layout& layout) const;
  const Shape& batch() const { return batch_; }
  /// For each dimension of the result, the view's dimension that it runs along, or kNew.
  c10::IntArrayRef origins() const { return origins_; }
  Names names(const Names& source_names) const;

 private:
  void add_position(size_t dim, const SymInt& position);
  void add_slice(size_t dim, const Slice& slice);
  void add_positions(const Router& router, size_t dim, const Tensor& positions);
  void add_mask(const Router& router, size_t dim, const Tensor& mask);
  void place_tensor(Tensor positions);
  void resolve_batch();
  void find_rows(const Router& router);

  BatchView view_;
  c10::SmallVector<Tensor, 2> tensors_;
  mutable std::vector<Tensor> moved_;
  Shape batch_;
  c10::SmallVector<int64_t, 5> origins_;
  Tensor rows_;
};

}  // namespace tensorgrove::leaf
