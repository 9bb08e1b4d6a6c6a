#pragma once

#include <algorithm>

#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {

/// Stacks the nodes that the members of `lazy` hold at `trail`. Throws for non-tensor data whose
/// shapes differ, since that has no ragged form.
inline TensorDict stack_entry(const Lazy& lazy, std::vector<TensorDict> nodes, const Trail& trail,
                              const LazyOptions& options = {}) {
  const auto differs = [&](const TensorDict& node) {
    return node.batch_size() != nodes.front().batch_size();
  };
  if (nodes.front()->kind() == Node::Kind::NonTensor && std::ranges::any_of(nodes, differs)) {
    fail(ErrorKind::Runtime, "entry ", trail,
         " is non-tensor data whose shape differs between the members of the lazy stack. Read it "
         "from each member, or leave it out with exclude().");
  }
  return lazy_stack(std::move(nodes), static_cast<int64_t>(lazy.dim()), options);
}

}  // namespace tensorgrove
