#include "tensorgrove/core/lock.h"

#include <algorithm>
#include <unordered_map>

#include "tensorgrove/core/store.h"

namespace tensorgrove {
namespace {

/// For each node of a tree, how many entries of the tree's locked nodes hold it.
using EdgeCounts = std::unordered_map<Node*, size_t>;

EdgeCounts count_edges(const TensorDict& td) {
  EdgeCounts edges{{&td->owner(), 0}};
  c10::SmallVector<const Node*, 8> pending{&td->owner()};
  while (!pending.empty()) {
    const Node* node = pending.pop_back_val();
    node->for_each_child([&](const TensorDict& child) {
      const auto [count, first_visit] = edges.try_emplace(&child->owner(), 0);
      if (node->locked()) ++count->second;
      if (first_visit) pending.push_back(count->first);
    });
  }
  return edges;
}

bool held_only_from_inside(const EdgeCounts& edges) {
  return std::ranges::all_of(edges, [](const auto& edge) {
    // Non-tensor data has no structure to protect, and results share it freely.
    return edge.first->kind() == Node::Kind::NonTensor ||
           edge.first->locked_parents() <= edge.second;
  });
}

TensorDict lock_as(const TensorDict& td, bool Placement::* flag) {
  const EdgeCounts edges = count_edges(td);
  if (std::ranges::any_of(edges, [](const auto& edge) { return edge.first->is_store(); }))
    check_in_memory("sharing or mapping", td);
  for (const auto& edge : edges) {
    edge.first->set_locked(true);
    edge.first->placement().*flag = true;
  }
  return td;
}

}  // namespace

TensorDict lock_(const TensorDict& td) {
  for (const auto& edge : count_edges(td)) edge.first->set_locked(true);
  return td;
}

TensorDict lock_as_shared(const TensorDict& td) { return lock_as(td, &Placement::is_shared); }

TensorDict lock_as_mapped(const TensorDict& td) { return lock_as(td, &Placement::is_mapped); }

bool can_unlock(const TensorDict& td) { return held_only_from_inside(count_edges(td)); }

TensorDict unlock_(const TensorDict& td) {
  const EdgeCounts edges = count_edges(td);
  if (!held_only_from_inside(edges)) {
    fail(ErrorKind::Runtime,
         "unlock_: this tensordict is part of a locked one, or shares an entry with it. Unlock "
         "that one first.");
  }
  std::vector<Placement> old_placements;  // released last, since that can run host code
  for (const auto& edge : edges) {
    if (edge.first->placement().buffer.defined()) old_placements.push_back(edge.first->placement());
    edge.first->set_locked(false);
  }
  return td;
}

void fail_frozen(const char* op, const Node& node, const Path& path) {
  if (node.kind() == Node::Kind::NonTensor) {
    fail(ErrorKind::Type, op, ": non-tensor data cannot hold an entry ", path);
  }
  fail(
      ErrorKind::Runtime, op, ": cannot change entry ", path,
      " of a locked tensordict. Write in place with set_() or update_(), or call unlock_() first.");
}

}  // namespace tensorgrove
