#include "tensorgrove/ops/walk.h"

#include <algorithm>
#include <unordered_set>

#include "tensorgrove/core/store.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"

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

/// Whether any leaf that `for_each_stored` would visit passes `test`. No store is read.
template <class Test>
bool any_stored(const TensorDict& td, const Test& test, const Trail& trail = {}) {
  if (!td->has_entries()) {
    if (td->is_store()) return any_stored(outlined(td), test, trail);
    return std::ranges::any_of(Lazy(td).members(), [&](const TensorDict& member) {
      return any_stored(member, test, trail);
    });
  }
  const Entries& entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Value& value = entries.value(i);
    if (value.is_nested() ? any_stored(value.node(), test, Trail(trail, entries.key(i)))
                          : test(value))
      return true;
  }
  return false;
}

/// Reads the leaves that are listed, in one call. Nested containers stay in the store.
void walk_store(const TensorDict& td, const WalkOptions& options, Visit visit, const Trail& trail) {
  const Store& store = as_store(td);
  if (options.outline) return walk(store.outline(), options, visit, trail);
  std::vector<Path> keys;
  walk(store.outline(), options, [&](const Trail& here, const Value& value) {
    if (!value.is_nested()) keys.push_back(here.path());
  });
  const auto on_entry = [&](const Trail& here, const Value& value) {
    visit(here, value.is_nested() ? td.at(Path(PathRef(here.path()).slice(trail.depth()))) : value);
  };
  walk(store.read(keys, store.is_held() ? Copy::ReadOnly : Copy::Writable), options, on_entry,
       trail);
}

}  // namespace

void walk(const TensorDict& td, const WalkOptions& options, Visit visit, const Trail& trail) {
  if (td->is_store()) return walk_store(td, options, visit, trail);
  const Entries entries = listed_entries(td, options, trail);
  for_each_entry(entries, trail, [&](const Trail& here, const Value& value) {
    const bool is_leaf = counts_as_leaf(value, options);
    const bool enters = options.nested && value.is_nested() && !is_leaf;
    if (enters && options.order == WalkOrder::ChildrenFirst)
      walk(value.node(), options, visit, here);
    if (is_leaf || !options.leaves_only) visit(here, value);
    if (enters && options.order != WalkOrder::ChildrenFirst)
      walk(value.node(), options, visit, here);
  });
}

std::vector<Item> items(const TensorDict& td, const WalkOptions& options) {
  std::vector<Item> found;
  if (td->has_entries()) found.reserve(td->entries().size());
  walk(td, options, [&](const Trail& trail, const Value& value) {
    found.push_back({.path = trail.path(), .value = value});
  });
  if (options.order == WalkOrder::Sorted) {
    std::ranges::stable_sort(found, {}, [](const Item& item) { return item.path.join("."); });
  }
  return found;
}

void for_each_stored(const TensorDict& td, Visit visit, const Trail& trail,
                     c10::function_ref<void(const TensorDict&)> on_store) {
  if (!td->has_entries()) {
    if (td->is_store())
      return on_store ? on_store(td)
                      : for_each_stored(as_store(td).read(Path(), Copy::ReadOnly), visit, trail);
    const Lazy lazy(td);
    for (const TensorDict& member : lazy.members()) for_each_stored(member, visit, trail, on_store);
    return;
  }
  const Entries entries = td->entries();
  for_each_entry(entries, trail, [&](const Trail& here, const Value& value) {
    value.is_nested() ? for_each_stored(value.node(), visit, here, on_store) : visit(here, value);
  });
}

std::vector<Tensor> tensors_of(const TensorDict& td) {
  std::vector<Tensor> tensors;
  for_each_stored(td, [&](const Trail&, const Value& leaf) {
    if (leaf.is_tensor()) tensors.push_back(leaf.tensor());
  });
  return tensors;
}

Tensor first_tensor(const TensorDict& td) {
  Tensor first;
  any_stored(td, [&](const Value& leaf) { return (first = leaf.tensor()).defined(); });
  return first;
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
  size_t count = td->has_entries() ? td->entries().size() : 0;
  td->for_each_child([&](const TensorDict& child) {
    count += child->has_entries() ? child->entries().size() : 0;
  });
  return count;
}

bool is_empty(const TensorDict& td) {
  return td->kind() != Node::Kind::NonTensor && !any_stored(td, [](const Value&) { return true; });
}

bool has_lazy(const TensorDict& td) {
  return std::ranges::any_of(nodes_of(td), [](const TensorDict& node) { return node->is_lazy(); });
}

TensorDict in_memory(const TensorDict& td) {
  if (td->is_store()) return loaded(td);
  return has_store(td) ? copy(td) : td;
}

bool lists(const TensorDict& td, const Path& path, const WalkOptions& options) {
  if (!td.contains(path) || (path.size() > 1 && !options.nested)) return false;
  return !options.leaves_only || counts_as_leaf(outline_at(td, path, Trail()), options);
}

std::optional<at::ScalarType> common_dtype(const TensorDict& td) {
  std::optional<at::ScalarType> dtype;
  const auto differs = [&](const Value& leaf) {
    if (!leaf.is_tensor()) return false;
    if (!dtype) dtype = leaf.tensor().scalar_type();
    return dtype != leaf.tensor().scalar_type();
  };
  return any_stored(td, differs) ? std::nullopt : dtype;
}

bool is_floating_point(const TensorDict& td) {
  return !any_stored(
      td, [](const Value& leaf) { return leaf.is_tensor() && !leaf.tensor().is_floating_point(); });
}

bool requires_grad(const TensorDict& td) {
  return any_stored(
      td, [](const Value& leaf) { return leaf.is_tensor() && leaf.tensor().requires_grad(); });
}

}  // namespace tensorgrove
