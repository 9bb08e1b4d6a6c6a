#pragma once

#include "tensorgrove/core/non_tensor.h"

namespace tensorgrove {

/// The plan for a container with the same keys and new leaves. Cloning, casting, indexing and
/// every shape operation are this one traversal with different leaf functions.
struct Rebuild {
  const char* op;
  c10::function_ref<Tensor(const Tensor&)> tensor;
  /// By default non-tensor data is shared.
  c10::function_ref<ObjectArray(const ObjectArray&)> objects;
  /// The same operation on a lazy stack. By default it is done to each member, which is right
  /// only if the batch size stays.
  c10::function_ref<TensorDict(const TensorDict&)> lazy;
  /// The same operation on a store, if it gives a view. By default the store is read into memory.
  c10::function_ref<TensorDict(const TensorDict&)> store;
  /// The first `rank` batch dimensions of every node become `batch`, named `names`. If `rank` or
  /// `batch` is set, `tensor` is not called on unbatched tensors.
  size_t rank = 0;
  ShapeRef batch;
  Names names;
  /// If given, the device of every node.
  std::optional<at::Device> device;
};

/// `header` with its first `rank` dimensions replaced by `batch`, named `names`.
Header with_batch(const Header& header, size_t rank, ShapeRef batch, const Names& names);

/// An unlocked container made by `plan`. The leaf functions are trusted to keep to its batch size.
TensorDict rebuild(const TensorDict& td, const Rebuild& plan, const Trail& trail = {});

}  // namespace tensorgrove
