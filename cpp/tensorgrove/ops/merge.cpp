#include "tensorgrove/ops/merge.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/admit.h"
#include "tensorgrove/ops/edit.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove {
namespace {

void merge(Edit& edit, const TensorDict& td, const TensorDict& source, const UpdateOptions& options,
           const Trail& trail);

void merge_entry(Edit& edit, const TensorDict& parent, const Trail& trail, const Value& value,
                 const UpdateOptions& options) {
  const Value* found = parent->entries().find(trail.key());
  const Value target = found != nullptr ? *found : Value();
  if (target.is_nested() && value.is_nested() && !(options.is_leaf && options.is_leaf(value)) &&
      (!options.update_batch_size || starts_with(target.shape(), value.shape()))) {
    merge(edit, target.node(), value.node(), options, trail);
  } else if (target.defined() && options.inplace) {
    edit.write(trail, target, admit(edit.op(), *parent, trail, value));
  } else {
    edit.put(parent, trail, value);
  }
}

void merge(Edit& edit, const TensorDict& td, const TensorDict& source, const UpdateOptions& options,
           const Trail& trail) {
  if (td.is(source)) return;
  const Entries entries = source->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    merge_entry(edit, td, Trail(trail, entries.key(i)), entries.value(i), options);
  }
}

/// Plans the writes of `update_`, and returns how many leaves matched.
size_t write_existing(Edit& edit, const Value& target, const Value& source, const Trail& trail) {
  if (!target.is_nested() || !source.is_nested()) {
    edit.write(trail, target, source);
    return 1;
  }
  size_t matched = 0;
  const Entries entries = source.node()->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (const Value* found = target.node()->entries().find_matching(entries, i)) {
      matched +=
          write_existing(edit, Value(*found), entries.value(i), Trail(trail, entries.key(i)));
    }
  }
  return matched;
}

/// `td` takes the batch size of `source`, and keeps those of its own entries that `source` lacks.
void update_and_resize(const TensorDict& td, const TensorDict& source) {
  std::vector<Item> entries = items(td);
  std::erase_if(entries, [&](const Item& item) { return source.contains(item.path); });
  std::ranges::move(items(source), std::back_inserter(entries));
  const TensorDict resized = make_tensordict(
      entries, {.batch = source.batch_size(), .device = td->header.device, .tag = td->header.tag});
  for (const Item& item : items(resized)) {
    const Trail root;
    const Trail trail(root, item.path.front());
    check_mutable("update", *td, trail);
    if (item.value.is_nested()) check_nesting("update", *td, trail, *item.value.node());
  }
  td->header = resized->header;
  td->replace(resized->entries());
}

/// The common case, with nothing to undo: one key, in a container that exists.
void set_here(const char* op, const TensorDict& parent, const Trail& trail, Value value) {
  check_mutable(op, *parent, trail);
  value = admit(op, *parent, trail, std::move(value));
  adopt_names(parent, value);
  parent->put(trail.key(), std::move(value));
}

void set_below(const char* op, const TensorDict& td, PathRef path, Value value,
               const Trail& above) {
  if (path.size() == 1) return set_here(op, td, Trail(above, path.front()), std::move(value));
  if (const Value* child = path.empty() ? nullptr : td->entries().find(path.front());
      child != nullptr && child->is_nested()) {
    return set_below(op, TensorDict(child->node()), path.slice(1), std::move(value),
                     Trail(above, path.front()));
  }
  const leaf::Router router;
  Edit edit(op, router);
  edit.reach(
      td, path,
      [&](const TensorDict& parent, const Trail& trail) {
        edit.put(parent, trail, std::move(value));
      },
      above);
  edit.commit();
}

TensorDict merge_at(const char* op, const TensorDict& td, const Path& path, const Value& value) {
  const leaf::Router router;
  Edit edit(op, router);
  edit.reach(td, path, [&](const TensorDict& parent, const Trail& trail) {
    merge_entry(edit, parent, trail, value, {.inplace = true});
  });
  edit.commit();
  return td;
}

}  // namespace

TensorDict make_tensordict(std::span<Item> entries, Header header) {
  check_sizes("TensorDict", header.batch);
  TensorDict td = make_node(std::move(header));
  for (Item& entry : entries)
    set_below("TensorDict", td, entry.path, std::move(entry.value), Trail());
  return td;
}

TensorDict make_tensordict(std::initializer_list<Item> entries,
                           std::initializer_list<SymInt> batch) {
  std::vector<Item> owned(entries);
  return make_tensordict(owned, Header{.batch = batch});
}

TensorDict set(const TensorDict& td, const Path& path, Value value) {
  set_below("set", td, path, std::move(value), Trail());
  return td;
}

TensorDict set_(const TensorDict& td, const Path& path, const Value& value) {
  td.at(path, "set_");
  return merge_at("set_", td, path, value);
}

TensorDict set_or_write(const TensorDict& td, const Path& path, const Value& value) {
  return merge_at("set", td, path, value);
}

Value pop(const TensorDict& td, const Path& path) {
  td.at(path, "remove");
  const TensorDict parent = path.size() == 1 ? td : td.find(path.parent())->node();
  if (parent->locked()) fail_frozen("remove", *parent, path);
  return parent->erase(path.back());
}

TensorDict update(const TensorDict& td, const TensorDict& source, const UpdateOptions& options) {
  if (!Value(source).is_nested())
    fail(ErrorKind::Type, "update: expected a tensordict, got non-tensor data");
  const TensorDict given = options.clone ? clone(source) : source;
  if (options.update_batch_size && !starts_with(td.batch_size(), given.batch_size())) {
    update_and_resize(td, given);
    return td;
  }
  const leaf::Router router;
  Edit edit("update", router);
  if (options.ignore_lock) edit.ignore_locks();
  merge(edit, td, given, options, Trail());
  edit.commit();
  return td;
}

TensorDict update_(const TensorDict& td, const TensorDict& source) {
  const leaf::Router router;
  Edit edit("update_", router);
  if (write_existing(edit, td, source, Trail()) == 0) {
    if (const std::vector<Item> given = leaves(source); !given.empty())
      td.at(given.front().path, "update_");
  }
  edit.commit();
  return td;
}

}  // namespace tensorgrove
