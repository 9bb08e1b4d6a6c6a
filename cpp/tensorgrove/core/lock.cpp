#include "tensorgrove/core/lock.h"

#include <algorithm>
#include <unordered_map>

namespace tensorgrove {
namespace {

/// Each node of a tree, with the number of entries of the tree's locked nodes that hold it.
using EdgeCounts = std::unordered_map<Node*, size_t>;

void count_edges(const Node& node, const Trail& trail, EdgeCounts& edges) {
  const Entries& entries = node.entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!entries.value(i).is_node()) continue;
    Node& child = *entries.value(i).node();
    const auto [count, first_visit] = edges.try_emplace(&child, 0);
    if (node.locked()) ++count->second;
    if (first_visit) count_edges(child, Trail(trail, entries.key(i)), edges);
  }
}

EdgeCounts nodes_of(const TensorDict& td) {
  EdgeCounts edges{{&*td, 0}};
  count_edges(*td, Trail(), edges);
  return edges;
}

bool held_only_from_inside(const EdgeCounts& edges) {
  return std::ranges::all_of(edges, [](const auto& edge) {
    // Non-tensor data has no structure to protect, and results share it freely.
    return edge.first->kind() == Node::Kind::NonTensor ||
           edge.first->locked_parents() <= edge.second;
  });
}

}  // namespace

TensorDict lock_(const TensorDict& td) {
  for (const auto& edge : nodes_of(td)) edge.first->set_locked(true);
  return td;
}

bool can_unlock(const TensorDict& td) { return held_only_from_inside(nodes_of(td)); }

TensorDict unlock_(const TensorDict& td) {
  const EdgeCounts edges = nodes_of(td);
  if (!held_only_from_inside(edges)) {
    fail(ErrorKind::Runtime,
         "unlock_: this tensordict is part of a locked one, or shares an entry with it. Unlock "
         "that one first.");
  }
  for (const auto& edge : edges) edge.first->set_locked(false);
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
