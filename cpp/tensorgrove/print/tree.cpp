#include "tensorgrove/print/tree.h"

#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/ragged.h"

namespace tensorgrove {
namespace {

PrintTree tree_of_node(std::string key, const TensorDict& td, bool in_order, const Trail& trail);

std::vector<PrintTree> trees_of_entries(const TensorDict& td, std::vector<Key> keys, bool in_order,
                                        const Trail& trail) {
  if (!in_order) std::ranges::sort(keys, {}, [](const Key& key) { return key.text() + ":"; });
  std::vector<PrintTree> children;
  for (const Key& key : keys) {
    const Trail here(trail, key);
    const Value value = outline_entry(td, here);
    if (value.is_nested())
      children.push_back(tree_of_node(key.text(), value.node(), in_order, here));
    else if (value.defined())
      children.push_back({.key = key.text(),
                          .value = value,
                          .shape = item_shape(td, key),
                          .is_first_of_stack = !td->has_entries()});
  }
  return children;
}

PrintTree tree_of_node(std::string key, const TensorDict& td, bool in_order, const Trail& trail) {
  const std::vector<Key> keys = keys_of(td);
  PrintTree node{.key = std::move(key),
                 .value = td,
                 .shape = td.batch_size(),
                 .children = trees_of_entries(td, keys, in_order, trail)};
  if (td->is_lazy()) {
    const Lazy lazy(td);
    for (size_t at = 0; at < lazy.size(); ++at) {
      std::vector<Key> own = keys_of(lazy[at]);
      if (own.size() == keys.size()) continue;
      std::erase_if(own, [&](const Key& name) { return td.contains(name); });
      node.exclusive.push_back({.key = std::to_string(at),
                                .value = lazy[at],
                                .shape = lazy[at].batch_size(),
                                .children = trees_of_entries(lazy[at], own, in_order, trail)});
    }
  }
  const Schema* schema = tensorclass_of(td->header.tag);
  for (const Key& field : schema != nullptr ? schema->fields : std::vector<Key>()) {
    if (!td.contains(field)) node.children.push_back({.key = field.text()});
  }
  schema = td->header.tag.schema();
  if (schema != nullptr)
    std::erase_if(node.children, [&](const PrintTree& child) {
      return std::ranges::count(schema->hidden, child.key, &Key::text) > 0;
    });
  return node;
}

}  // namespace

std::string PrintTree::class_name() const {
  if (const Object& tag = value.node()->header.tag) return tag.class_name();
  return value.is_lazy() ? "LazyStackedTensorDict" : "TensorDict";
}

PrintTree make_print_tree(const TensorDict& td, bool in_order) {
  return tree_of_node("", td, in_order, Trail());
}

}  // namespace tensorgrove
