#pragma once

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// Freezes the structure of `td` and of all containers in it. Values can still be written in place.
TensorDict lock_(const TensorDict& td);

/// Whether `unlock_` would succeed: no locked container outside `td` holds a part of it.
bool can_unlock(const TensorDict& td);

/// Undoes `lock_`. Throws, and changes nothing, unless `can_unlock`.
TensorDict unlock_(const TensorDict& td);

/// `lock_`, which also records on every node that its leaves are in shared memory.
TensorDict lock_as_shared(const TensorDict& td);
/// `lock_`, which also records on every node that its leaves are memory-mapped.
TensorDict lock_as_mapped(const TensorDict& td);

/// Locks `result` if `source` is locked, and returns it.
inline TensorDict inherit_lock(TensorDict result, const TensorDict& source) {
  if (source->locked()) lock_(result);
  return result;
}

/// Marks `view` as shared or mapped, and so locks it, if `source` is. Returns it.
inline TensorDict inherit_sharing(TensorDict view, const TensorDict& source) {
  if (source->placement().is_shared) lock_as_shared(view);
  if (source->placement().is_mapped) lock_as_mapped(view);
  return view;
}

/// Throws the error for changing the entry at `path` of a locked or non-tensor node.
[[noreturn]] void fail_frozen(const char* op, const Node& node, const Path& path);

/// Throws unless the entry of `node` that `trail` leads to may be added, replaced or removed.
inline void check_mutable(const char* op, const Node& node, const Trail& trail) {
  if (node.locked() || node.kind() != Node::Kind::Dense) fail_frozen(op, node, trail.path());
}

}  // namespace tensorgrove
