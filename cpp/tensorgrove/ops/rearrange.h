#pragma once

#include "tensorgrove/core/node.h"

/// Operations that copy rows into another order. Each indexes by positions, so non-tensor data,
/// jagged leaves and lazy stacks need no code of their own.
namespace tensorgrove {

/// A copy of the rows at `positions`, which are one-dimensional, along `dim`.
TensorDict index_select(const TensorDict& td, int64_t dim, const Tensor& positions);
/// As `torch.gather` on the batch. An index with fewer dimensions is spread over the others.
TensorDict gather(const TensorDict& td, int64_t dim, const Tensor& positions);
/// The elements where `mask`, which spans leading batch dimensions, holds.
TensorDict masked_select(const TensorDict& td, const Tensor& mask);

TensorDict flip(const TensorDict& td, c10::IntArrayRef dims);
/// With no `dims`, the flattened batch is rolled.
TensorDict roll(const TensorDict& td, c10::IntArrayRef shifts, c10::IntArrayRef dims = {});
TensorDict rot90(const TensorDict& td, int64_t turns = 1, c10::IntArrayRef dims = {0, 1});

/// Takes a count for each batch dimension.
TensorDict repeat(const TensorDict& td, c10::IntArrayRef counts);
/// Like `repeat`, but the counts and the batch size are padded on the left to one length.
TensorDict tile(const TensorDict& td, c10::IntArrayRef counts);
/// `counts` has one element, or one for each row. With no `dim`, the batch is flattened first.
TensorDict repeat_interleave(const TensorDict& td, const Tensor& counts,
                             std::optional<int64_t> dim = {});

}  // namespace tensorgrove
