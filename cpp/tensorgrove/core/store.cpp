#include "tensorgrove/core/store.h"

namespace tensorgrove {
namespace {

bool has_store_below(const TensorDict& td, size_t depth) {
  if (depth > 2 * kMaxDepth) return false;  // the walk that follows reports it
  bool found = td->is_store();
  td->for_each_child(
      [&](const TensorDict& child) { found = found || has_store_below(child, depth + 1); });
  return found;
}

}  // namespace

bool has_store(const TensorDict& td) { return has_store_below(td, 0); }

void check_in_memory(const char* op, const TensorDict& td) {
  if (has_store(td))
    fail(ErrorKind::Runtime, op, ": this is not possible in a store. Call to_tensordict() first.");
}

}  // namespace tensorgrove
