#pragma once

#include "tensorgrove/core/node.h"

/// Acting on some rows of a batch only.
namespace tensorgrove {

/// `mask`, which may have trailing dimensions, as one flag for each element of `batch`.
Tensor row_mask(const Path& key, const Tensor& mask, ShapeRef batch);

/// The entries of `fresh`, with the rows outside `rows` taken from `old`, or zero. `old` may be
/// undefined. Dtypes are those of `fresh`.
TensorDict blend_rows(const Tensor& rows, const TensorDict& fresh, const TensorDict& old);

/// The rows that the "_step" mask of `input` picks; undefined if it has none.
Tensor stepped_rows(const TensorDict& input);

/// `td` itself, unless it is dense and `other` is a lazy stack: then a lazy stack of its rows.
TensorDict able_to_hold(const TensorDict& td, const TensorDict& other);

bool any_set(const Tensor& flags);
bool all_set(const Tensor& flags);

}  // namespace tensorgrove
