#pragma once

#include <vector>

#include "tensorgrove/leaf/route.h"

/// Nested tensors, whose rows differ in length. torch can do little along their first dimension,
/// so that is done here, row by row. The jagged layout needs a host; the strided one does not.
namespace tensorgrove::leaf {

/// The shape of any tensor, with kRagged where its rows differ.
Shape shape_of(const Tensor& tensor);

inline bool is_jagged(const Tensor& tensor) {
  return tensor.is_nested() && tensor.layout() == at::kJagged;
}
inline bool has_jagged_layout() { return host.call != nullptr; }
/// The dimension along which the rows of a jagged tensor differ.
int64_t jagged_dim(const Tensor& tensor);
/// A jagged tensor over `values`, or with no host, a strided copy. `lengths` may be undefined.
Tensor jagged(const Tensor& values, const Tensor& offsets, const Tensor& lengths, int64_t dim);

/// A view of each row of any tensor.
std::vector<Tensor> rows_of(const Tensor& tensor);
/// A view of each of the rows at `positions`, in a time that the other rows do not add to.
std::vector<Tensor> rows_at(const Tensor& tensor, const Tensor& positions);
/// A nested tensor with copies of `rows`.
Tensor nest(at::TensorList rows, at::Layout layout);

Tensor jagged_row(const Tensor& tensor, int64_t row);
/// The rows of a slice whose bounds are given and in range. A view, if the layout has one.
Tensor slice_rows(const Tensor& tensor, const Slice& range);
Tensor take_rows(const Tensor& tensor, const Tensor& positions);
Tensor cat_rows(at::TensorList parts);

/// The plain tensors that hold the data: the tensor itself, or a jagged one's values, offsets and
/// perhaps lengths.
Tensors parts_of(const Tensor& tensor);
/// The inverse of `parts_of(like)`.
Tensor from_parts(const Tensor& like, c10::ArrayRef<Tensor> parts);

}  // namespace tensorgrove::leaf
