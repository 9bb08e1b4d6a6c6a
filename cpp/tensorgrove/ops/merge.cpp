#include "tensorgrove/ops/merge.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/detail/edit.h"
#include "tensorgrove/ops/detail/lazy_index.h"
#include "tensorgrove/ops/detail/moving.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/ops/replace_contents.h"

namespace tensorgrove {
namespace {

void merge(Edit& edit, const TensorDict& td, const TensorDict& source, const UpdateOptions& options,
           const Trail& trail);

void merge_entry(Edit& edit, const TensorDict& parent, const Trail& trail, const Value& value,
                 const UpdateOptions& options) {
  const Value* found = parent->find(trail.key());
  const Value target = found != nullptr ? *found : Value();
  const bool merges =
      target.is_nested() && value.is_nested() && !(options.is_leaf && options.is_leaf(value));
  if (merges && value.is_lazy() && target.node()->has_entries() && !options.inplace &&
      starts_with(value.shape(), target.shape()) &&
      value.node()->members()->dim < target.shape().size()) {
    // The source's members may differ, so the target has to become a lazy stack too.
    const TensorDict members =
        to_lazystack(target.node(), static_cast<int64_t>(value.node()->members()->dim));
    merge(edit, members, value.node(), options, trail);
    edit.put(parent, trail, members);
  } else if (merges) {
    merge(edit, target.node(), value.node(), options, trail);
  } else if (target.defined() && options.inplace) {
    edit.write(trail, target, validate_entry(edit.op(), *parent, trail, value));
  } else {
    edit.put(parent, trail, value);
  }
}

void merge(Edit& edit, const TensorDict& td, const TensorDict& source, const UpdateOptions& options,
           const Trail& trail) {
  if (td.is(source)) return;
  if (td->is_store()) {
    edit.defer(td, {}, source, options.inplace ? Edit::Writing::InPlace : Edit::Writing::Replacing,
               [options](Edit& own, const TensorDict& draft, const Value& given) {
                 merge(own, draft, given.node(), options, Trail());
               });
    return;
  }
  if (td->is_lazy()) {
    const Lazy lazy(td);
    const std::vector<Value> parts = lazy.split(edit.op(), trail, source);
    for (size_t at = 0; at < parts.size(); ++at)
      merge(edit, lazy[at], parts[at].node(), options, trail);
    return;
  }
  Entries entries = entries_of(edit.op(), source, trail);
  if (td->header.device && td->header.device != source->header.device)
    move_together(edit.op(), entries, *td->header.device, trail);
  for_each_entry(std::as_const(entries), trail, [&](const Trail& here, const Value& value) {
    merge_entry(edit, td, here, value, options);
  });
}

/// Plans the writes of `update_`, and returns how many leaves matched.
size_t write_existing(Edit& edit, const Value& target, const Value& source, const Trail& trail) {
  if (!target.is_nested() || !source.is_nested()) {
    edit.write(trail, target, source);
    return 1;
  }
  if (target.node()->is_store()) {
    const StoreChange& change =
        edit.defer(target.node(), {}, source, Edit::Writing::InPlace,
                   [](Edit& own, const TensorDict& draft, const Value& given) {
                     write_existing(own, draft, given, Trail());
                   });
    const TensorDict outline = outlined(target.node());
    return std::ranges::count_if(change.keys,
                                 [&](const Path& key) { return outline.contains(key); });
  }
  size_t matched = 0;
  if (target.is_lazy()) {
    const Lazy lazy(target.node());
    const std::vector<Value> parts = lazy.split(edit.op(), trail, source);
    for (size_t at = 0; at < parts.size(); ++at)
      matched += write_existing(edit, lazy[at], parts[at], trail);
    return matched;
  }
  const Entries entries = entries_of(edit.op(), source.node(), trail);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (const Value* found = target.node()->entries().find_matching(entries, i)) {
      matched +=
          write_existing(edit, Value(*found), entries.value(i), Trail(trail, entries.key(i)));
    }
  }
  return matched;
}

/// A shallow copy of `td` for `update_batch_size`. A container whose batch size disagrees with its
/// counterpart in `source` takes that batch size, and drops the leaves that `source` replaces.
TensorDict resized_for(const TensorDict& td, const TensorDict& source, const Trail& trail) {
  const bool agree =
      starts_with(td.batch_size(), source.batch_size()) && !is_ragged(td.batch_size());
  if (td->is_store()) return resized_for(loaded(td), source, trail);
  if (td->is_lazy()) {
    if (agree) return copy(td);
    return copy(source->is_lazy() ? source
                                  : to_lazystack(source, static_cast<int64_t>(td->members()->dim)));
  }
  Header header = td->header;
  if (!agree)
    header = {.batch = source.batch_size(),
              .names = source->header.names,
              .device = header.device,
              .tag = header.tag};
  Entries entries = td->entries();
  for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
    const Value given = outline_entry(source, here);
    if (value.is_nested() && given.is_nested())
      value = resized_for(value.node(), given.node(), here);
    else if (!agree && given.defined())
      value = {};
    if (value.defined()) value = fit("update", header, here, std::move(value));
  });
  entries.compact();
  return make_node(std::move(header), std::move(entries));
}

/// The fast path of `set`: one key in an existing dense container, so there is nothing to undo.
void set_here(const char* op, const TensorDict& parent, const Trail& trail, Value value) {
  check_mutable(op, *parent, trail);
  if (!parent->header.tag && fits_already(parent->header, value)) {
    parent->put(trail.key(), std::move(value));
    return;
  }
  value = validate_entry(op, *parent, trail, std::move(value));
  adopt_names(parent, value);
  clears_field(*parent, value) ? parent->erase(trail.key())
                               : parent->put(trail.key(), std::move(value));
}

void set_below(const char* op, const TensorDict& td, PathRef path, Value value,
               const Trail& above) {
  if (path.size() == 1 && td->has_entries())
    return set_here(op, td, Trail(above, path.front()), std::move(value));
  if (const Value* child = path.empty() || !td->has_entries() ? nullptr : td->find(path.front());
      child != nullptr && child->is_nested()) {
    return set_below(op, TensorDict(child->node()), path.slice(1), std::move(value),
                     Trail(above, path.front()));
  }
  Edit edit(op);
  edit.set(td, path, value, above);
  edit.commit();
}

TensorDict merge_at(const char* op, const TensorDict& td, const Path& path, const Value& value) {
  Edit edit(op);
  const auto write = [](Edit& own, const TensorDict& parent, const Trail& trail,
                        const Value& part) {
    merge_entry(own, parent, trail, part, {.inplace = true});
  };
  edit.at_path(td, path, value, write, Edit::Writing::InPlace);
  edit.commit();
  return td;
}

/// Lists the dense nodes that hold the last key of `path`, which are several past a lazy stack.
/// Throws if one is locked. Returns false if the path leads into a store.
bool find_holders(const TensorDict& td, PathRef path, const Trail& above,
                  c10::SmallVector<TensorDict, 1>& holders) {
  if (td->is_store()) return false;
  if (td->is_lazy()) {
    return std::ranges::all_of(Lazy(td).members(), [&](const TensorDict& member) {
      return find_holders(member, path, above, holders);
    });
  }
  const Trail trail(above, path.front());
  const Value* found = td->find(path.front());
  if (found == nullptr) return true;
  if (path.size() > 1)
    return !found->is_nested() ||
           find_holders(TensorDict(found->node()), path.slice(1), trail, holders);
  check_mutable("remove", *td, trail);
  holders.push_back(td);
  return true;
}

/// A container of `tensor` alone, all of whose dimensions are the batch, even if it is unbatched.
TensorDict with_all_dims_batched(const Key& key, const Tensor& tensor) {
  Entries entries;
  entries.append(key, leaf::is_unbatched(tensor) ? tensor.alias() : tensor);
  return make_node({.batch = to_shape(tensor.sym_sizes())}, std::move(entries));
}

/// Whether the entry at `path` is in a store, or in a lazy stack that holds a store.
bool is_in_store(const TensorDict& td, PathRef path) {
  if (!td->has_entries()) return has_store(td);
  const Value* child = path.size() > 1 ? td->find(path.front()) : nullptr;
  return child != nullptr && child->is_nested() && is_in_store(child->node(), path.slice(1));
}

/// `set_at_` for an entry in a store. `source` is a Value or a number.
TensorDict set_at_in_store(const TensorDict& td, const Path& path, const auto& source,
                           IndexRef where) {
  if (!td.contains(path)) td.at(path, "set_at_");
  const bool is_tensor = lists(td, path, {.nested = true, .leaves_only = true});
  const auto alone = [&](const Path& key) {
    if constexpr (std::is_convertible_v<decltype(source), Value>)
      return set(make_node({}), key, source);
    else
      return set(make_node({}), key, aten::scalar_tensor(source, source.type()));
  };
  const auto [store, rest] = find_store(td, path);
  const Path key(rest);
  const auto on_draft = [&](const TensorDict& draft) {
    is_tensor ? assign(draft, {}, alone(key)) : assign(draft.child(key), {}, source);
  };
  if (store.defined())
    commit(StoreChange{.store = store,
                       .kind = StoreChange::Kind::Any,
                       .keys = {key},
                       .where = Index(where.begin(), where.end()),
                       .entry = key,
                       .apply = on_draft});
  else if (lists(td, path, {.nested = true, .leaves_only = true, .is_leaf = is_any_leaf}))
    assign(path.size() > 1 ? td.child(Path(path.parent())) : td, where, alone(path.back()));
  else
    assign(td.child(path), where, source);
  return td;
}

}  // namespace

TensorDict make_tensordict(Entries&& entries, std::span<Item> more, Header&& header) {
  constexpr const char* op = "TensorDict";
  if (is_ragged(header.batch) && !(entries.empty() && more.empty())) {
    // A ragged size is allowed if there are entries, since each of them is checked against it.
    Shape known = header.batch;
    std::ranges::replace_if(known, [](const SymInt& size) { return is_ragged(size); }, SymInt(1));
    check_sizes(op, known);
  } else {
    check_sizes(op, header.batch);
  }
  TensorDict td = make_node(std::move(header));
  const Trail root;
  if (td->header.device) move_together(op, entries, *td->header.device, root);
  // A child with dimension names gives them to its parent, which affects the entries after it.
  const bool sets_one_by_one = std::ranges::any_of(entries.values(), [](const Value& value) {
    return value.is_nested() && !value.node()->header.names.empty();
  });
  for_each_entry(entries, root, [&](const Trail& here, Value& value) {
    if (sets_one_by_one) {
      set_here(op, td, here, std::move(value));
    } else if (td->header.tag || !fits_already(td->header, value)) {
      value = validate_entry(op, *td, here, std::move(value));
      if (clears_field(*td, value)) value = {};
    }
  });
  if (!sets_one_by_one) {
    entries.compact();
    td->replace(std::move(entries));
  }
  for (Item& item : more) set_below(op, td, item.path, std::move(item.value), root);
  return td;
}

TensorDict make_tensordict(std::span<Item> entries, Header header) {
  Entries plain;
  for (; !entries.empty(); entries = entries.subspan(1)) {
    Item& item = entries.front();
    if (item.path.size() != 1 || plain.find(item.path.front()) != nullptr) break;
    plain.append(item.path.front(), std::move(item.value));
  }
  return make_tensordict(std::move(plain), entries, std::move(header));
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
  if (!td.contains(path)) td.at(path, "set_");
  return merge_at("set_", td, path, value);
}

TensorDict set_or_write(const TensorDict& td, const Path& path, const Value& value) {
  return merge_at("set", td, path, value);
}

Value removable_entry(const TensorDict& td, const Path& path, const char* op) {
  Value value = td.at(path, op);
  return value.is_nested() && is_in_store(td, path) ? in_memory(value.node()) : std::move(value);
}

Value pop(const TensorDict& td, const Path& path) {
  Value value;
  modify(td, path, [&](const TensorDict& own) {
    value = removable_entry(own, path, "remove");
    del_(own, path);
  });
  return value;
}

TensorDict del_(const TensorDict& td, const Path& path) {
  // In memory nothing can fail after the checks, so there is no position to remember for an undo.
  c10::SmallVector<TensorDict, 1> holders;
  if (!path.empty() && find_holders(td, path, Trail(), holders) && !holders.empty()) {
    c10::SmallVector<Value, 1> removed;  // released last, since that can run host code
    for (const TensorDict& holder : holders)
      removed.push_back(td->wrapper() != nullptr ? holder->vacate(path.back())
                                                 : holder->erase(path.back()));
    return td;
  }
  Edit edit("remove");
  if (!edit.erase_at(td, path)) td.at(path, "remove");
  edit.commit();
  return td;
}

TensorDict create_nested(const TensorDict& td, const Path& path) {
  Edit edit("create_nested");
  edit.at_path(td, path, {},
               [](Edit& own, const TensorDict& parent, const Trail& trail, const Value&) {
                 own.put(parent, trail, make_node({.batch = parent.batch_size()}));
               });
  edit.commit();
  return td;
}

TensorDict update(const TensorDict& td, const TensorDict& source, const UpdateOptions& options) {
  if (!Value(td).is_nested() && !Value(source).is_nested()) return update_(td, source);
  if (!Value(source).is_nested())
    fail(ErrorKind::Type, "update: expected a tensordict, got non-tensor data");
  const TensorDict given = options.clone ? clone(source) : source;
  if (options.update_batch_size) {
    if (options.inplace)
      fail(ErrorKind::Runtime, "update: the batch size cannot change when writing in place");
    return modify(td, Path(), [&](const TensorDict& own) {
      replace_contents(
          "update", own,
          update(resized_for(own, given, Trail()), given, {.is_leaf = options.is_leaf}));
    });
  }
  const size_t rank = std::min(td.dim(), given.dim());
  if (!same_shape(ShapeRef(td.batch_size()).slice(0, rank),
                  ShapeRef(given.batch_size()).slice(0, rank))) {
    fail(ErrorKind::Runtime, "update: the source has batch size ", ShapeRef(given.batch_size()),
         ", not ", ShapeRef(td.batch_size()), ". Pass update_batch_size=True to take it.");
  }
  Edit edit("update");
  if (options.ignore_lock) edit.ignore_locks();
  merge(edit, td, given, options, Trail());
  edit.commit();
  return td;
}

TensorDict update_(const TensorDict& td, const TensorDict& source) {
  Edit edit("update_");
  if (write_existing(edit, td, source, Trail()) == 0) {
    for_each_stored(source,
                    [&](const Trail& trail, const Value&) { td.at(trail.path(), "update_"); });
  }
  edit.commit();
  return td;
}

TensorDict set_at_(const TensorDict& td, const Path& path, const Value& value, IndexRef where) {
  if (const auto few = only_picked(td, path, where)) {
    set_at_(few->td, path, value, few->where);
    return td;
  }
  if (is_in_store(td, path)) return set_at_in_store(td, path, value, where);
  // Assign into a container of just this entry, with as many batch dimensions as the index needs.
  const Path key = path.empty() ? path : Path(path.back());
  TensorDict part = select(path.size() > 1 ? td.child(Path(path.parent()), "set_at_") : td, key);
  const Value entry = part->is_lazy() ? Value() : part.at(key);
  if (entry.is_tensor() && !entry.tensor().is_nested())
    part = with_all_dims_batched(key.front(), entry.tensor());
  else if (entry.is_node()) {
    assign(entry.node(), where, value);
    return td;
  }
  assign(part, where, set(make_node({}), key, value));
  return td;
}

TensorDict set_at_(const TensorDict& td, const Path& path, const at::Scalar& number,
                   IndexRef where) {
  if (const auto few = only_picked(td, path, where)) {
    set_at_(few->td, path, number, few->where);
    return td;
  }
  if (is_in_store(td, path)) return set_at_in_store(td, path, number, where);
  const Path key = path.empty() ? path : Path(path.back());
  if (!td.contains(path)) td.at(path, "set_at_");
  TensorDict part = select(path.size() > 1 ? td.child(Path(path.parent())) : td, key);
  const Value entry = has_lazy(part) ? Value() : part.at(key);
  if (entry.is_tensor() && !entry.tensor().is_nested())
    part = with_all_dims_batched(path.back(), entry.tensor());
  assign(part, where, number);
  return td;
}

TensorDict fill_(const TensorDict& td, const Path& path, const at::Scalar& number) {
  if (is_in_store(td, path)) return set_at_in_store(td, path, number, {});
  fill_(select(td, path), number);
  return td;
}

TensorDict update_at_(const TensorDict& td, const TensorDict& source, IndexRef where) {
  const TensorDict known = outlined(td);
  for_each_stored(source, [&](const Trail& trail, const Value&) {
    if (!td->is_lazy() && !known.contains(trail.path())) td.at(trail.path(), "update_at_");
  });
  assign(td, where, source);
  return td;
}

TensorDict write_back(const TensorDict& td, const TensorDict& changed) {
  if (!Value(td).is_nested()) return update_(td, changed);
  const auto if_changed = [](const Site&, c10::ArrayRef<Value> values) {
    const bool is_same =
        values[1].is_tensor() && leaf::is_same_view(values[0].tensor(), values[1].tensor());
    return is_same ? Value() : values[0];
  };
  const TensorDict changes =
      apply(changed, Value(td), if_changed,
            {.op = "with", .pairing = Pairing::FirstOrMissing, .drop_empty = DropEmpty::Never});
  return update(td, changes, {.inplace = is_locked(td)});
}

TensorDict replace(const TensorDict& td, const TensorDict& source) {
  return update(copy(td), source);
}

}  // namespace tensorgrove
