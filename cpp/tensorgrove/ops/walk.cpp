#include "tensorgrove/ops/walk.h"

#include <algorithm>
#include <unordered_set>

#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {
namespace {

bool counts_as_leaf(const Value& value, const WalkOptions& options) {
  return options.is_leaf ? options.is_leaf(value) : value.is_tensor();
}

Entries listed_entries(const TensorDict& td, const WalkOptions& options, const Trail& trail) {
  if (!td->is_lazy()) return td->entries();
  Entries entries;
  for (const Key& key : keys_of(td))
    entries.append(key, (options.outline ? outline_entry : read_entry)(td, Trail(trail, key)));
  entries.compact();
  return entries;
}

Value outline_at(const TensorDict& td, PathRef path, const Trail& above) {
  const Trail trail(above, path.front());
  Value value = outline_entry(td, trail);
  return path.size() == 1 || !value.defined() ? value
                                              : outline_at(value.node(), path.slice(1), trail);
}

/// The first leaf that `for_each_stored` would visit and that passes `test`, or null.
const Value* find_stored(const TensorDict& td, bool (*test)(const Value&), const Trail& trail) {
  if (td->is_lazy()) {
    const Lazy lazy(td);
    for (const TensorDict& member : lazy.members()) {
      if (const Value* found = find_stored(member, test, trail)) return found;
    }
    return nullptr;
  }
  const Entries& entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Value& value = entries.value(i);
    if (!value.is_nested()) {
      if (test(value)) return &value;
    } else if (const Value* found = find_stored(value.node(), test, Trail(trail, entries.key(i)))) {
      return found;
    }
  }
  return nullptr;
}

}  // namespace

void walk(const TensorDict& td, const WalkOptions& options, Visit visit, const Trail& trail) {
  const Entries entries = listed_entries(td, options, trail);
  for (size_t i = 0; i < entries.size(); ++i) {
    const Trail here(trail, entries.key(i));
    const Value& value = entries.value(i);
    const bool is_leaf = counts_as_leaf(value, options);
    const bool enters = options.nested && value.is_nested() && !is_leaf;
    if (enters && options.order == WalkOrder::ChildrenFirst)
      walk(value.node(), options, visit, here);
    if (is_leaf || !options.leaves_only) visit(here, value);
    if (enters && options.order != WalkOrder::ChildrenFirst)
      walk(value.node(), options, visit, here);
  }
}

std::vector<Item> items(const TensorDict& td, const WalkOptions& options) {
  std::vector<Item> found;
  if (!td->is_lazy()) found.reserve(td->entries().size());
  walk(td, options, [&](const Trail& trail, const Value& value) {
    found.push_back({.path = trail.path(), .value = value});
  });
  if (options.order == WalkOrder::Sorted) {
    std::ranges::stable_sort(found, {}, [](const Item& item) { return item.path.join("."); });
  }
  return found;
}

void for_each_stored(const TensorDict& td, Visit visit, const Trail& trail) {
  if (td->is_lazy()) {
    const Lazy lazy(td);
    for (const TensorDict& member : lazy.members()) for_each_stored(member, visit, trail);
    return;
  }
  const Entries entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Trail here(trail, entries.key(i));
    const Value& value = entries.value(i);
    value.is_nested() ? for_each_stored(value.node(), visit, here) : visit(here, value);
  }
}

std::vector<Tensor> tensors_of(const TensorDict& td) {
  std::vector<Tensor> tensors;
  for_each_stored(td, [&](const Trail&, const Value& leaf) {
    if (leaf.is_tensor()) tensors.push_back(leaf.tensor());
  });
  return tensors;
}

Tensor first_tensor(const TensorDict& td) {
  const Value* found = find_stored(td, [](const Value& leaf) { return leaf.is_tensor(); }, Trail());
  return found != nullptr ? found->tensor() : Tensor();
}

std::vector<TensorDict> nodes_of(const TensorDict& td) {
  std::vector<TensorDict> nodes{td};
  std::unordered_set<const Node*> seen{&*td};
  for (size_t at = 0; at < nodes.size(); ++at) {
    TensorDict(nodes[at])->for_each_child([&](const TensorDict& child) {
      if (seen.insert(&*child).second) nodes.push_back(child);
    });
  }
  return nodes;
}

size_t estimate_leaves(const TensorDict& td) {
  size_t count = td->is_lazy() ? 0 : td->entries().size();
  td->for_each_child(
      [&](const TensorDict& child) { count += child->is_lazy() ? 0 : child->entries().size(); });
  return count;
}

bool is_empty(const TensorDict& td) {
  return td->kind() != Node::Kind::NonTensor &&
         find_stored(td, [](const Value&) { return true; }, Trail()) == nullptr;
}

bool has_lazy(const TensorDict& td) {
  return std::ranges::any_of(nodes_of(td), [](const TensorDict& node) { return node->is_lazy(); });
}

bool lists(const TensorDict& td, const Path& path, const WalkOptions& options) {
  if (!td.contains(path) || (path.size() > 1 && !options.nested)) return false;
  return !options.leaves_only || counts_as_leaf(outline_at(td, path, Trail()), options);
}

std::optional<at::ScalarType> common_dtype(const TensorDict& td) {
  std::optional<at::ScalarType> dtype;
  for (const Tensor& tensor : tensors_of(td)) {
    if (dtype.value_or(tensor.scalar_type()) != tensor.scalar_type()) return std::nullopt;
    dtype = tensor.scalar_type();
  }
  return dtype;
}

bool is_floating_point(const TensorDict& td) {
  return std::ranges::all_of(tensors_of(td), &Tensor::is_floating_point);
}

bool requires_grad(const TensorDict& td) {
  return std::ranges::any_of(tensors_of(td),
                             [](const Tensor& tensor) { return tensor.requires_grad(); });
}

}  // namespace tensorgrove
