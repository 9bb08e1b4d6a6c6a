#pragma once

#include <functional>
#include <vector>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// A value with its full key.
struct Item {
  Path path;
  Value value;
};

/// Decides which values count as leaves. A container that counts as one is not entered.
using LeafTest = std::function<bool(const Value&)>;

/// Counts non-tensor data as leaves too.
inline bool is_any_leaf(const Value& value) { return !value.is_nested(); }

enum class WalkOrder : uint8_t { ParentsFirst, ChildrenFirst, Sorted };

struct WalkOptions {
  bool nested = false;
  bool leaves_only = false;
  /// By default only tensors are leaves.
  LeafTest is_leaf;
  WalkOrder order = WalkOrder::ParentsFirst;
  /// Only keys are wanted, so the leaves of a lazy stack need not be stacked, nor a store's read.
  bool outline = false;
};

/// A snapshot of the entries, in insertion order. A lazy stack gives those that all members have.
std::vector<Item> items(const TensorDict& td, const WalkOptions& options = {});

using Visit = c10::function_ref<void(const Trail& trail, const Value& value)>;

/// Visits what `items` would list, without building the list. The order cannot be Sorted.
void walk(const TensorDict& td, const WalkOptions& options, Visit visit, const Trail& trail = {});

/// Every tensor and all non-tensor data, at any depth.
inline std::vector<Item> leaves(const TensorDict& td) {
  return items(td, {.nested = true, .leaves_only = true, .is_leaf = is_any_leaf});
}

/// Visits every leaf without stacking, so each member of a lazy stack is visited on its own. A
/// store goes to `on_store`; without that, read-only copies of its leaves are visited.
void for_each_stored(const TensorDict& td, Visit visit, const Trail& trail = {},
                     c10::function_ref<void(const TensorDict&)> on_store = {});
/// The tensors that `for_each_stored` visits.
std::vector<Tensor> tensors_of(const TensorDict& td);
/// The first of them, or an undefined one. A store gives a placeholder.
Tensor first_tensor(const TensorDict& td);
/// `td` and every node in it, each once.
std::vector<TensorDict> nodes_of(const TensorDict& td);

/// An estimate of the number of leaves, for reserving memory: the entries of the top two levels.
size_t estimate_leaves(const TensorDict& td);

/// Whether there is no leaf at any level.
bool is_empty(const TensorDict& td);

/// Whether `td` is or holds a lazy stack.
bool has_lazy(const TensorDict& td);

/// `td` with every store in it read into memory, as a shallow copy; `td` itself if there is none.
TensorDict in_memory(const TensorDict& td);

/// Whether `items` would list `path`.
bool lists(const TensorDict& td, const Path& path, const WalkOptions& options);

/// The dtype that all tensors share, if there is one.
std::optional<at::ScalarType> common_dtype(const TensorDict& td);

/// Whether every tensor has a floating-point dtype.
bool is_floating_point(const TensorDict& td);

/// Whether any tensor requires a gradient.
bool requires_grad(const TensorDict& td);

}  // namespace tensorgrove
