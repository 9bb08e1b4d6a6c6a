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

/// Decides which values count as leaves. A container that does is not entered.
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
};

/// A snapshot of the entries, in insertion order.
std::vector<Item> items(const TensorDict& td, const WalkOptions& options = {});

/// Every tensor and all non-tensor data, at any depth.
inline std::vector<Item> leaves(const TensorDict& td) {
  return items(td, {.nested = true, .leaves_only = true, .is_leaf = is_any_leaf});
}

/// Whether `items` would list `path`.
bool lists(const TensorDict& td, const Path& path, const WalkOptions& options);

/// The dtype that all tensors share, if there is one.
std::optional<at::ScalarType> common_dtype(const TensorDict& td);

/// Whether any tensor requires a gradient.
bool requires_grad(const TensorDict& td);

}  // namespace tensorgrove
