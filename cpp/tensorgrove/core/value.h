#pragma once

#include "tensorgrove/core/index.h"
#include "tensorgrove/core/key.h"
#include "tensorgrove/core/shape.h"
#include "tensorgrove/core/shared.h"

namespace tensorgrove {

class Node;
class Value;

/// A handle to a batch of named entries. Copies of the handle share the container, as copies of a
/// Tensor share its data, and a const handle can still change it. A default handle is undefined.
///
/// Only lookups are members. The operations are the free functions of `tensorgrove/ops/`.
class TensorDict {
 public:
  TensorDict() = default;
  explicit TensorDict(Ref<Node> node) : node_(std::move(node)) {}

  bool defined() const { return static_cast<bool>(node_); }
  /// Whether both handles refer to one container.
  bool is(const TensorDict& other) const { return node_ == other.node_; }
  Node& operator*() const;
  Node* operator->() const { return &**this; }

  const Shape& batch_size() const;
  /// The number of batch dimensions.
  size_t dim() const { return batch_size().size(); }

  /// The entry at `path`, or null. The pointer is valid until the container changes. Throws if the
  /// path runs through a lazy stack, whose entries exist only when they are read.
  const Value* find(PathRef path) const;

  // The lookups below also work on lazy stacks.

  bool contains(const Path& path) const;
  /// The entry at `path`, undefined if there is none. Throws if the path runs through a leaf.
  Value get(const Path& path) const;
  /// The entry at `path`. Throws if there is none, suggesting the nearest key.
  Value at(const Path& path, const char* op = "get") const;
  /// Like `at`, but throws unless the entry is a tensor.
  Tensor tensor(const Path& path, const char* op = "get") const;
  /// Like `at`, but throws if the entry is a tensor.
  TensorDict child(const Path& path, const char* op = "get") const;

  // Subscripts only read. Their results are const, so that `td["a"] = x` and `td[mask] += 1` do
  // not compile: they would change a temporary. Write with `set` and `assign`.

  /// The same as `tensor`: `td["a"]` or `td[{"next", "reward"}]`.
  const Tensor operator[](const Path& path) const { return tensor(path); }
  /// The same as `index`: `td[0]`, `td[mask]` or `td[{Slice{.stop = 2}, NewAxis()}]`.
  const TensorDict operator[](IndexRef where) const;
  const TensorDict operator[](std::initializer_list<IndexItem> where) const {
    return (*this)[IndexRef(where)];
  }
  const TensorDict operator[](const IndexItem& item) const { return (*this)[IndexRef(item)]; }
  const TensorDict operator[](int64_t position) const { return (*this)[IndexItem(position)]; }

 private:
  Ref<Node> node_;
};

/// What a container holds under a key: a tensor, or another node. A default value is undefined.
class Value {
 public:
  Value() = default;
  Value(Tensor tensor) : tensor_(std::move(tensor)) {}
  Value(TensorDict node) : node_(std::move(node)) {}

  bool defined() const { return is_tensor() || is_node(); }
  bool is_tensor() const { return tensor_.defined(); }
  /// Whether it is a nested container or non-tensor data.
  bool is_node() const { return node_.defined(); }
  /// Whether it is a nested container.
  bool is_nested() const;
  bool is_lazy() const;
  bool is_non_tensor() const;
  bool is(const Value& other) const {
    return tensor_.is_same(other.tensor_) && node_.is(other.node_);
  }

  const Tensor& tensor() const { return tensor_; }
  const TensorDict& node() const { return node_; }
  /// The shape of a tensor, or the batch size of a node.
  ShapeRef shape() const { return is_node() ? ShapeRef(node_.batch_size()) : tensor_.sym_sizes(); }
  /// "a tensor", "a tensordict" or "non-tensor data", for messages.
  const char* description() const;

 private:
  Tensor tensor_;
  TensorDict node_;
};

}  // namespace tensorgrove
