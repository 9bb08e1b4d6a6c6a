#pragma once

#include "tensorgrove/core/node.h"

/// Shape operations. They act on batch dimensions as torch's act on a tensor's, and leave the rest
/// of each leaf alone. Results are views where torch's are, and are locked if the source is.
namespace tensorgrove {

/// One size may be -1. Returns `td` itself if nothing changes.
TensorDict reshape(const TensorDict& td, ShapeRef shape);
/// Like `reshape`, but throws if a leaf would have to be copied.
TensorDict view(const TensorDict& td, ShapeRef shape);
TensorDict flatten(const TensorDict& td, int64_t start_dim = 0, int64_t end_dim = -1);
TensorDict unflatten(const TensorDict& td, int64_t dim, ShapeRef sizes);
/// Drops `dim` if its size is one; with no `dim`, all such dimensions.
TensorDict squeeze(const TensorDict& td, std::optional<int64_t> dim = std::nullopt);
TensorDict unsqueeze(const TensorDict& td, int64_t dim);
/// A size of -1 keeps the dimension as it is.
TensorDict expand(const TensorDict& td, ShapeRef shape);
/// Dimensions after those that `dims` permutes stay in place.
TensorDict permute(const TensorDict& td, c10::IntArrayRef dims);
TensorDict transpose(const TensorDict& td, int64_t dim0, int64_t dim1);
TensorDict movedim(const TensorDict& td, c10::IntArrayRef source, c10::IntArrayRef destination);
/// `td` with leading dimensions of size one added until it has `rank`.
TensorDict atleast(const TensorDict& td, size_t rank);
/// `td` with the batch size of `other`, and each tensor with the shape of its counterpart there.
TensorDict expand_as(const TensorDict& td, const TensorDict& other);

using TensorFunction = c10::function_ref<Tensor(const Tensor&)>;

/// For vmap: `td` without its batch dimension `dim`, which `hide` takes off each tensor.
TensorDict hide_dim(const TensorDict& td, int64_t dim, TensorFunction hide);
/// The inverse: `td` with a dimension of that size, which `show` adds to each tensor.
TensorDict show_dim(const TensorDict& td, int64_t dim, const SymInt& size, TensorFunction show);

}  // namespace tensorgrove
