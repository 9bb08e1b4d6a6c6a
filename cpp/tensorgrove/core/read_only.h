#pragma once

#include <string>

#include "tensorgrove/core/node.h"

/// Copies that stand for a store. A write to one would not reach the store, so each is refused.
namespace tensorgrove {

/// A container that is locked for good.
class ReadOnlyNode final : public Node {
 public:
  ReadOnlyNode(Header header, Entries entries, std::string store)
      : Node(std::move(header), std::move(entries)), store_(std::move(store)) {}
  ~ReadOnlyNode() override;

  const std::string& store() const { return store_; }

 private:
  std::string store_;
};

/// Null unless `node` is a ReadOnlyNode, or has the entries of one.
inline const ReadOnlyNode* as_read_only(const Node& node) {
  return node.locked() ? dynamic_cast<const ReadOnlyNode*>(&node.owner()) : nullptr;
}

/// `td` with every container, tensor and non-tensor value marked as a copy of `store`. It takes
/// the leaves over, so nothing else may use them. `wrap` gives each tensor its class in the host.
TensorDict read_only(const TensorDict& td, const std::string& store,
                     c10::function_ref<Tensor(const Tensor&)> wrap);

/// The store that `read_only` named for the memory of `tensor`, or null.
const std::string* store_of(const Tensor& tensor);

/// Throws the error for a write to a copy of `store`.
[[noreturn]] void fail_read_only(const std::string& store);

/// Throws if `tensor` is part of such a copy.
inline void check_not_read_only(const Tensor& tensor) {
  if (const std::string* store = store_of(tensor)) fail_read_only(*store);
}

}  // namespace tensorgrove
