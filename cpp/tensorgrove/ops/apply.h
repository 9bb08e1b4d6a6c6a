#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {

/// Where a leaf is: its key, and the header of the container that holds it.
struct Site {
  const Trail& trail;
  const Header& header;
};

/// Receives a leaf and then its counterparts in the other operands. An undefined result leaves
/// the entry out.
using LeafFunction = c10::function_ref<Value(const Site& site, c10::ArrayRef<Value> values)>;

/// Which containers to leave out of a result.
enum class DropEmpty : uint8_t { IfEmptied, Always, Never };

/// Which keys to visit when the containers differ. A missing entry is passed as undefined.
enum class Pairing : uint8_t {
  /// Those of the first. Throws if another lacks one.
  First,
  /// Those of the first, whatever the others have.
  FirstOrMissing,
  /// Throws unless all have the same.
  Same,
  Intersection,
  Union,
};

struct ApplyOptions {
  const char* op = "apply";
  /// Changes to the header of the result, and of the containers in it.
  std::optional<Shape> batch;
  std::optional<std::optional<at::Device>> device;
  std::optional<Names> names;
  Pairing pairing = Pairing::First;
  /// Pass the top-level nested containers to the function, instead of entering them.
  bool call_on_nested = false;
  DropEmpty drop_empty = DropEmpty::IfEmptied;
  /// By default tensors are leaves, and non-tensor data is carried over as it is.
  LeafTest is_leaf;
  /// If given, it is called with each store in `td` and its counterparts, and no store is read.
  c10::function_ref<void(c10::ArrayRef<Value> values)> on_store;
};

/// A container of the function's results; undefined if `drop_empty` leaves nothing. Containers
/// among `others` are paired with `td` by key. A tensor is passed with every leaf, and must start
/// with the batch size, since a lazy stack passes each member its part. The function may change
/// the containers: it is called on a snapshot of each.
TensorDict apply(const TensorDict& td, c10::ArrayRef<Value> others, LeafFunction function,
                 const ApplyOptions& options = {});

/// `apply` for an operation that keeps empty containers. Errors from ATen name the entry.
TensorDict apply_op(const TensorDict& td, c10::ArrayRef<Value> others, LeafFunction function,
                    ApplyOptions options);

/// The short form, for a function of one tensor.
TensorDict apply(const TensorDict& td, c10::function_ref<Tensor(const Tensor&)> function,
                 const char* op = "apply");

/// New containers that hold the leaves which pass `keep`, tensors and non-tensor data alike.
TensorDict filter(const TensorDict& td, c10::function_ref<bool(const Site&, const Value&)> keep,
                  DropEmpty drop_empty = DropEmpty::Never);

}  // namespace tensorgrove
