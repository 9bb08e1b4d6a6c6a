#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {

/// Receives a leaf and then its counterparts in the other containers. An undefined result leaves
/// the entry out.
using LeafFunction = c10::function_ref<Value(const Trail& trail, c10::ArrayRef<Value> values)>;

/// Which containers to leave out of a result.
enum class DropEmpty : uint8_t { IfEmptied, Always, Never };

struct ApplyOptions {
  /// Changes to the result's header.
  std::optional<Shape> batch;
  std::optional<std::optional<at::Device>> device;
  std::optional<Names> names;
  /// Pass an undefined value for an entry that another container lacks, where the default throws.
  bool allow_missing = false;
  /// Pass top-level containers to the function, where the default enters them.
  bool call_on_nested = false;
  DropEmpty drop_empty = DropEmpty::IfEmptied;
  /// By default tensors are leaves, and non-tensor data is carried over as it is.
  LeafTest is_leaf;
};

/// A container of the function's results; undefined if `drop_empty` leaves nothing. The function
/// may change the containers: it is called on a snapshot of each.
TensorDict apply(const TensorDict& td, c10::ArrayRef<TensorDict> others, LeafFunction function,
                 const ApplyOptions& options = {});

/// The short form, for a function of one tensor.
TensorDict apply(const TensorDict& td, c10::function_ref<Tensor(const Tensor&)> function);

}  // namespace tensorgrove
