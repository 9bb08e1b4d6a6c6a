#pragma once

#include "tensorgrove/ops/pad.h"

/// Reading entries whose shapes differ between the members of a lazy stack.
namespace tensorgrove {

/// The shape of the entry at `path`, with kRagged where members or jagged rows differ.
Shape item_shape(const TensorDict& td, const Path& path);

/// The tensor at `path`, each member's padded to the largest.
Tensor get_padded(const TensorDict& td, const Path& path, const at::Scalar& value = 0,
                  Side side = Side::Right);

/// The tensor at `path` as a nested one. The lazy stack must run along the first dimension.
Tensor get_nested(const TensorDict& td, const Path& path, at::Layout layout = at::kStrided);

/// The first lazy stack on the way to `path`, and the rest of the path. Undefined if there is none.
std::pair<TensorDict, Path> find_stack(const TensorDict& td, const Path& path);

/// `td` with every lazy stack made dense. Tensors that differ become nested ones, in which a member
/// that lacks the key has an empty row.
TensorDict densify(const TensorDict& td, at::Layout layout = at::kStrided);

/// `td` with every nested tensor padded. With `mask_key`, a mask of the real elements of a ragged
/// batch is stored there.
TensorDict to_padded_tensor(const TensorDict& td, double padding = 0,
                            const std::optional<Path>& mask_key = {});

}  // namespace tensorgrove
