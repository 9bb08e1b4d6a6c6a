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

/// The same data, detached from the autograd graph.
TensorDict detach(const TensorDict& td);

/// Every tensor made contiguous. Those that are already are shared, and lazy stacks are stacked.
/// With `canonical`, dimensions of size one get their usual strides too.
TensorDict contiguous(const TensorDict& td, bool canonical = false);

/// A dense deep copy in which no container has a class. With `retain_none`, the fields of a
/// tensorclass that are none are kept as non-tensor entries.
TensorDict to_tensordict(const TensorDict& td, bool retain_none = false);

/// Every tensor in page-locked memory.
TensorDict pin_memory(const TensorDict& td);

/// Every tensor's bytes reinterpreted as `dtype`. That may resize the last dimension; if it is a
/// batch dimension, give the new `batch`.
TensorDict view(const TensorDict& td, at::ScalarType dtype, const std::optional<Shape>& batch = {});

/// `td` without its non-tensor data.
TensorDict filter_non_tensor_data(const TensorDict& td);

/// Every tensor moved or cast. Returns `td` itself if only its own device is asked for.
/// A consolidated container changes device in one transfer.
TensorDict to(const TensorDict& td, const Destination& destination);
/// The same with a destination for each tensor. Containers get `device`.
TensorDict to(const TensorDict& td,
              c10::function_ref<Destination(const Trail&, const Tensor&)> destination_of,
              std::optional<at::Device> device);

/// Each tensor on the device and in the dtype of its counterpart in `model`, where it has one.
TensorDict cast_like(const TensorDict& td, const TensorDict& model);

/// A container like `td` with no leaves. With `recurse` it keeps the nested containers, emptied.
TensorDict empty(const TensorDict& td, bool recurse = false);

/// Sets every element of every tensor in `value`, in place.
void fill_(const Value& value, const at::Scalar& scalar);

/// Zeroes every tensor in place, and returns `td`.
TensorDict zero_(const TensorDict& td);

}  // namespace tensorgrove
