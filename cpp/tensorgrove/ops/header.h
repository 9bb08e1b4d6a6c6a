#pragma once

#include "tensorgrove/core/node.h"

/// Changing a container's batch size, names or device in place.
namespace tensorgrove {

/// Changes the batch size in place, and that of nested containers that no longer start with it.
/// Throws, and changes nothing, if a tensor does not fit.
void set_batch_size(const TensorDict& td, ShapeRef batch);

/// Sets the batch size to the longest shape, of at most `max_dims`, that all entries start with.
/// With `keeps_long`, a nested container that has `max_dims` or more is left as it is.
TensorDict auto_batch_size_(const TensorDict& td, size_t max_dims = SIZE_MAX,
                            bool keeps_long = false);

/// Names the batch dimensions in place, in nested containers too. Takes one name for each.
void set_names(const TensorDict& td, std::vector<Name> names);

/// The same, but throws if a dimension has another name already. Returns `td`.
TensorDict refine_names(const TensorDict& td, std::vector<Name> names);

/// Forgets the device in place, in nested containers too, so that entries may be anywhere.
TensorDict clear_device_(const TensorDict& td);

/// Gives each container the device that all tensors in it are on, or none if they differ.
TensorDict auto_device_(const TensorDict& td);

}  // namespace tensorgrove
