#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/leaf/compute.h"

/// Containers whose leaves are placed together: in one buffer, or in shared memory. They are
/// locked, since a new entry would be outside that memory.
namespace tensorgrove {

struct BufferOptions {
  /// By default the device of the tensors, which must then all be on one.
  std::optional<at::Device> device;
  bool pin_memory = false;
  bool non_blocking = false;
};

/// Where `consolidate` puts the plain tensors that hold the data, in the order of a walk.
struct BufferPlan {
  std::vector<int64_t> offsets;
  int64_t size = 0;
};
BufferPlan plan_buffer(const TensorDict& td);

/// A copy whose tensors are contiguous views of one buffer, without gradients.
TensorDict consolidate(const TensorDict& td, const BufferOptions& options = {});

/// Whether `td` came from `consolidate`, and its tensors are still those views.
bool is_consolidated(const TensorDict& td);

/// Where the tensors of a consolidated container start in its buffer, in bytes.
std::vector<int64_t> offsets_in_buffer(const TensorDict& td);

/// A consolidated container on another device, moved in one transfer.
TensorDict move_consolidated(const TensorDict& td, const leaf::Destination& destination);

/// A container that shares the tensors of `td`, but has its own copy of the non-tensor data.
TensorDict with_own_objects(const TensorDict& td);

/// `td` with each tensor replaced by one zero, expanded to the same shape, which needs no memory.
TensorDict without_data(const TensorDict& td);

/// The keys, shapes and non-tensor data of `td`, with CPU placeholders for its tensors. Pass it to
/// `view_buffer` to rebuild a consolidated container in another process.
TensorDict hollowed(const TensorDict& td);

/// The consolidated container that has the keys and shapes of `outline` and the bytes of `buffer`.
/// It shares the non-tensor data of `outline`.
TensorDict view_buffer(const TensorDict& outline, const Tensor& buffer, c10::IntArrayRef offsets);

/// Moves every CPU tensor's storage to memory that other processes can map, by `share`, and locks.
TensorDict share_memory_(const TensorDict& td, c10::function_ref<void(const Tensor&)> share);
/// The same for a C++ program, whose forked children then see each other's writes.
TensorDict share_memory_(const TensorDict& td);

bool is_shared(const TensorDict& td);

}  // namespace tensorgrove
