#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/unbatched.h"
#include "tensorgrove/ops/detail/missing_key.h"
#include "tensorgrove/ops/detail/stack_entry.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {
namespace {

Tensor stack_tensors(const Lazy& lazy, const std::vector<Value>& values, const Trail& trail) {
  const Tensor& first = values.front().tensor();
  if (std::ranges::any_of(values,
                          [](const Value& each) { return leaf::is_unbatched(each.tensor()); })) {
    for (const Value& value : values) {
      if (!leaf::is_unbatched(value.tensor()) || !leaf::has_same_values(first, value.tensor())) {
        fail(ErrorKind::Runtime, "entry ", trail,
             " is an UnbatchedTensor that differs between the members of the lazy stack. Read it "
             "with get(key, as_list=True).");
      }
    }
    return leaf::with_batch_size(first, lazy.header().batch);
  }
  const Shape shape = leaf::shape_of(first);
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const Value& value : values) {
    const Tensor& tensor = value.tensor();
    if (tensor.is_nested() || !same_shape(tensor.sym_sizes(), shape)) {
      fail(
          ErrorKind::Runtime, "entry ", trail, " has shape ", ShapeRef(shape),
          " in member 0 of the lazy stack, but ", ShapeRef(leaf::shape_of(tensor)), " in member ",
          tensors.size(),
          ". Read it with get(key, as_list=True), as_padded_tensor=True or as_nested_tensor=True.");
    }
    tensors.push_back(tensor);
  }
  return leaf::naming_entry("get", trail, [&] {
    return leaf::join(leaf::Router(), tensors, lazy.dim(), leaf::Joining::Stack);
  });
}

/// The members' tensors stacked on the direct route, or an undefined tensor.
Tensor stack_directly(const Lazy& lazy, const Key& key) {
  c10::SmallVector<const Tensor*, 128> parts;
  for (const TensorDict& member : lazy.members()) {
    const Value* value = member->has_entries() ? member->find(key) : nullptr;
    if (value == nullptr || !value->is_tensor()) return {};
    parts.push_back(&value->tensor());
  }
  if (parts.empty()) return {};
  return leaf::join_directly(leaf::Router(), parts, lazy.dim(), leaf::Joining::Stack);
}

/// The members' entries, stacked. With `outline` no leaf is copied.
Value read_members(const TensorDict& td, const Trail& trail, bool outline) {
  const Lazy lazy(td);
  if (Tensor stacked = outline ? Tensor() : stack_directly(lazy, trail.key()); stacked.defined())
    return stacked;
  std::vector<Value> values;
  values.reserve(lazy.size());
  for (const TensorDict& member : lazy.members()) {
    values.push_back(outline ? outline_entry(member, trail) : read_entry(member, trail));
    if (!values.back().defined()) return {};
  }
  if (values.empty()) return {};
  const Value& first = values.front();
  const auto odd =
      std::ranges::find_if(values, [&](const Value& value) { return !same_kind(value, first); });
  if (outline && (!first.is_nested() || odd != values.end()))
    return odd != values.end() && first.is_nested() ? *odd : first;
  if (odd != values.end()) {
    fail(ErrorKind::Runtime, "entry ", trail, " is ", first.description(),
         " in member 0 of the lazy stack, but ", odd->description(), " in member ",
         odd - values.begin());
  }
  if (first.is_tensor()) return stack_tensors(lazy, values, trail);
  auto nodes = c10::fmap(values, [](const Value& value) { return value.node(); });
  return stack_entry(lazy, std::move(nodes), trail, {.name = lazy.name()});
}

/// The entry at `path` in `root`, of which `td` is the part at `above`. A missing key throws if
/// `required`, and else gives an undefined value.
Value follow(const TensorDict& root, const TensorDict& td, const Path& path, const Trail& above,
             const char* op, bool required) {
  const size_t depth = above.depth();
  if (path.empty()) fail(ErrorKind::Key, op, ": a key needs at least one part");
  const Trail trail(above, path[depth]);
  if (td->is_store()) {
    Value found = as_store(td).get(Path(PathRef(path).slice(depth)), {});
    // On a miss, the outline gives the right error. If it has the key, another writer has just
    // added it, so read again.
    if (found.defined() || !follow(root, outlined(td), path, above, op, required).defined())
      return found;
    return follow(root, td, path, above, op, required);
  }
  Value value = read_entry(td, trail);
  if (!value.defined() && required) {
    const std::string hint = suggest_elsewhere(path, root);
    fail(ErrorKind::Key, op, ": key ", path, " not found. ",
         hint.empty() ? suggest(path[depth], keys_of(td)) : hint);
  }
  if (!value.defined() || depth + 1 == path.size()) return value;
  if (!value.is_nested())
    fail(ErrorKind::Value, op, ": there is no entry ", path, ", because ", trail, " is ",
         value.description());
  return follow(root, value.node(), path, trail, op, required);
}

/// The entry at `path`, if it is there and no lazy stack or store is on the way.
const Value* find_dense(const TensorDict& td, PathRef path) {
  const TensorDict* parent = &td;
  const Value* value = nullptr;
  for (const Key& key : path) {
    if (!parent->defined() || !(*parent)->has_entries()) return nullptr;
    value = (*parent)->find(key);
    if (value == nullptr) return nullptr;
    parent = &value->node();
  }
  return value;
}

bool has_path(const TensorDict& td, PathRef path) {
  const TensorDict* parent = &td;
  for (; !path.empty() && parent->defined(); path = path.slice(1)) {
    if (!(*parent)->has_entries()) {
      if ((*parent)->is_store()) return has_path(outlined(*parent), path);
      const Lazy lazy(*parent);
      return lazy.size() > 0 && std::ranges::all_of(lazy.members(), [&](const TensorDict& member) {
               return has_path(member, path);
             });
    }
    const Value* value = (*parent)->find(path.front());
    if (value == nullptr) return false;
    parent = &value->node();
  }
  return path.empty();
}

void check_all_keys_shared(const char* op, const TensorDict& td, const Entries& shared,
                           const Trail& trail) {
  if (td->is_lazy()) {
    const Lazy lazy(td);
    for (const TensorDict& member : lazy.members())
      check_all_keys_shared(op, member, shared, trail);
    return;
  }
  for (const Key& key : keys_of(td)) {
    if (shared.find(key) == nullptr)
      fail(ErrorKind::Runtime, op, ": only some members of the lazy stack have the key ",
           Trail(trail, key));
  }
}

}  // namespace

Value read_entry(const TensorDict& td, const Trail& trail) {
  if (!td->has_entries())
    return td->is_lazy() ? read_members(td, trail, /*outline=*/false)
                         : as_store(td).get(trail.key(), {});
  const Value* value = td->find(trail.key());
  return value != nullptr ? *value : Value();
}

Value outline_entry(const TensorDict& td, const Trail& trail) {
  return td->is_lazy() ? read_members(td, trail, /*outline=*/true)
                       : read_entry(outlined(td), trail);
}

std::vector<Key> keys_of(const TensorDict& td) {
  if (td->has_entries()) return td->entries().keys().vec();
  if (td->is_store()) return keys_of(outlined(td));
  const Lazy lazy(td);
  if (lazy.size() == 0) return {};
  std::vector<Key> keys = keys_of(lazy[0]);
  for (const TensorDict& member : lazy.members()) {
    // Most members have the keys of the first, in the same order.
    if (member->has_entries() && member->entries().keys() == c10::ArrayRef<Key>(keys)) continue;
    std::erase_if(keys, [&](const Key& key) { return !has_path(member, key); });
  }
  return keys;
}

Entries entries_of(const char* op, const TensorDict& td, const Trail& trail) {
  if (td->has_entries()) return td->entries();
  if (td->is_store()) return entries_of(op, loaded(td), trail);
  Entries entries;
  for (const Key& key : keys_of(td)) entries.append(key, read_entry(td, Trail(trail, key)));
  check_all_keys_shared(op, td, entries, trail);
  entries.compact();
  return entries;
}

bool TensorDict::contains(const Path& path) const { return !path.empty() && has_path(*this, path); }

Value TensorDict::get(const Path& path) const {
  const Value* value = find_dense(*this, path);
  return value != nullptr ? *value : follow(*this, *this, path, Trail(), "get", false);
}

Value TensorDict::at(const Path& path, const char* op) const {
  const Value* value = find_dense(*this, path);
  return value != nullptr ? *value : follow(*this, *this, path, Trail(), op, true);
}

Tensor TensorDict::tensor(const Path& path, const char* op) const {
  const Value* found = find_dense(*this, path);
  if (found != nullptr && found->is_tensor()) return found->tensor();
  const Value value = at(path, op);
  if (!value.is_tensor())
    fail(ErrorKind::Type, op, ": entry ", path, " is ", value.description(), ", not a tensor");
  return value.tensor();
}

TensorDict TensorDict::child(const Path& path, const char* op) const {
  const Value value = at(path, op);
  if (!value.is_node())
    fail(ErrorKind::Type, op, ": entry ", path, " is a tensor, not a tensordict");
  return value.node();
}

}  // namespace tensorgrove
