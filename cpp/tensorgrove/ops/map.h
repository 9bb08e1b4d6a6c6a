#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/leaf/compute.h"

/// Operations that treat each leaf on its own and keep the batch size.
namespace tensorgrove {

using leaf::Destination;

/// A deep copy: tensors are cloned and non-tensor values deep-copied.
TensorDict clone(const TensorDict& td);

/// New containers at every level, holding the same leaves.
TensorDict copy(const TensorDict& td);

/// The same data, cut off from the autograd graph.
TensorDict detach(const TensorDict& td);

/// Every tensor made contiguous. Those that are already are shared.
TensorDict contiguous(const TensorDict& td);

/// Every tensor moved or cast. Returns `td` itself if only its own device is asked for.
TensorDict to(const TensorDict& td, const Destination& destination);

/// A container like `td` with no leaves. With `recurse` it keeps the nested containers, emptied.
TensorDict empty(const TensorDict& td, bool recurse = false);

/// Sets every element of every tensor in `value`, in place.
void fill_(const Value& value, const at::Scalar& scalar);

/// Zeroes every tensor in place, and returns `td`.
TensorDict zero_(const TensorDict& td);

}  // namespace tensorgrove
