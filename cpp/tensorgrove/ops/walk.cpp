#include "tensorgrove/ops/walk.h"

#include <algorithm>

namespace tensorgrove {
namespace {

bool counts_as_leaf(const Value& value, const WalkOptions& options) {
  return options.is_leaf ? options.is_leaf(value) : value.is_tensor();
}

void collect(const TensorDict& td, const WalkOptions& options, const Trail& trail,
             std::vector<Item>& found) {
  const Entries entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Trail here(trail, entries.key(i));
    const Value& value = entries.value(i);
    const bool is_leaf = counts_as_leaf(value, options);
    const bool enters = options.nested && value.is_nested() && !is_leaf;
    if (enters && options.order == WalkOrder::ChildrenFirst)
      collect(value.node(), options, here, found);
    if (is_leaf || !options.leaves_only) found.push_back({.path = here.path(), .value = value});
    if (enters && options.order != WalkOrder::ChildrenFirst)
      collect(value.node(), options, here, found);
  }
}

}  // namespace

std::vector<Item> items(const TensorDict& td, const WalkOptions& options) {
  std::vector<Item> found;
  found.reserve(td->entries().size());
  collect(td, options, Trail(), found);
  if (options.order == WalkOrder::Sorted) {
    std::ranges::stable_sort(found, {}, [](const Item& item) { return item.path.join("."); });
  }
  return found;
}

bool lists(const TensorDict& td, const Path& path, const WalkOptions& options) {
  const Value* value = td.find(path);
  if (value == nullptr || (path.size() > 1 && !options.nested)) return false;
  return !options.leaves_only || counts_as_leaf(Value(*value), options);
}

std::optional<at::ScalarType> common_dtype(const TensorDict& td) {
  std::optional<at::ScalarType> dtype;
  for (const Item& item : items(td, {.nested = true, .leaves_only = true})) {
    const at::ScalarType own = item.value.tensor().scalar_type();
    if (dtype.value_or(own) != own) return std::nullopt;
    dtype = own;
  }
  return dtype;
}

bool requires_grad(const TensorDict& td) {
  return std::ranges::any_of(items(td, {.nested = true, .leaves_only = true}),
                             [](const Item& item) { return item.value.tensor().requires_grad(); });
}

}  // namespace tensorgrove
