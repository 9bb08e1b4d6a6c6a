#include "tensorgrove/ops/merge.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/detail/edit.h"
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
  const Value* found = parent->entries().find(trail.key());
  const Value target = found != nullptr ? *found : Value();
  const bool merges =
      target.is_nested() && value.is_nested() && !(options.is_leaf && options.is_leaf(value));
  if (merges && value.is_lazy() && !target.is_lazy() && !options.inplace &&
      starts_with(value.shape(), target.shape()) &&
      value.node()->members()->dim < target.shape().size()) {
    // Members that differ fit only in another lazy stack.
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
  if (td->is_lazy()) {
    const Lazy lazy(td);
    const std::vector<Value> parts = lazy.split(edit.op(), trail, source);
    for (size_t at = 0; at < parts.size(); ++at)
      merge(edit, lazy[at], parts[at].node(), options, trail);
    return;
  }
  const Entries entries = entries_of(edit.op(), source, trail);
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

/// A shallow copy of `td` in which each container has the batch size of its counterpart in `source`
/// where they disagree. It then keeps only the entries that `source` lacks.
TensorDict resized_for(const TensorDict& td, const TensorDict& source, const Trail& trail) {
  const bool agree =
      starts_with(td.batch_size(), source.batch_size()) && !is_ragged(td.batch_size());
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
  for (size_t i = 0; i < entries.size(); ++i) {
    const Trail here(trail, entries.key(i));
    Value& value = entries.value(i);
    const Value given = outline_entry(source, here);
    if (value.is_nested() && given.is_nested())
      value = resized_for(value.node(), given.node(), here);
    else if (!agree && given.defined())
      value = {};
    if (value.defined()) value = fit("update", header, here, std::move(value));
  }
  entries.compact();
  return make_node(std::move(header), std::move(entries));
}

/// The common case, with nothing to undo: one key, in a container that exists.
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
  if (path.size() == 1 && !td->is_lazy())
    return set_here(op, td, Trail(above, path.front()), std::move(value));
  if (const Value* child =
          path.empty() || td->is_lazy() ? nullptr : td->entries().find(path.front());
      child != nullptr && child->is_nested()) {
    return set_below(op, TensorDict(child->node()), path.slice(1), std::move(value),
                     Trail(above, path.front()));
  }
  const leaf::Router router;
  Edit edit(op, router);
  edit.set(td, path, value, above);
  edit.commit();
}

TensorDict merge_at(const char* op, const TensorDict& td, const Path& path, const Value& value) {
  const leaf::Router router;
  Edit edit(op, router);
  edit.reach(td, path, value, [&](const TensorDict& parent, const Trail& trail, const Value& part) {
    merge_entry(edit, parent, trail, part, {.inplace = true});
  });
  edit.commit();
  return td;
}

/// A container of `tensor` alone, all of whose dimensions are the batch, even if it is unbatched.
TensorDict batched_throughout(const Key& key, const Tensor& tensor) {
  Entries entries;
  entries.append(key, leaf::is_unbatched(tensor) ? tensor.alias() : tensor);
  return make_node({.batch = to_shape(tensor.sym_sizes())}, std::move(entries));
}

}  // namespace

TensorDict make_tensordict(Entries&& entries, std::span<Item> more, Header&& header) {
  constexpr const char* op = "TensorDict";
  if (is_ragged(header.batch) && !(entries.empty() && more.empty())) {
    // Entries must start with the batch size, so they can vouch for a ragged dimension.
    Shape known = header.batch;
    std::ranges::replace_if(known, [](const SymInt& size) { return is_ragged(size); }, SymInt(1));
    check_sizes(op, known);
  } else {
    check_sizes(op, header.batch);
  }
  TensorDict td = make_node(std::move(header));
  const Trail root;
  // A named child names its parent, which changes what the later ones become.
  const bool goes_in_turn = std::ranges::any_of(entries.values(), [](const Value& value) {
    return value.is_nested() && !value.node()->header.names.empty();
  });
  for (size_t i = 0; i < entries.size(); ++i) {
    const Trail here(root, entries.key(i));
    Value& value = entries.value(i);
    if (goes_in_turn) {
      set_here(op, td, here, std::move(value));
    } else if (td->header.tag || !fits_already(td->header, value)) {
      value = validate_entry(op, *td, here, std::move(value));
      if (clears_field(*td, value)) value = {};
    }
  }
  if (!goes_in_turn) {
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

Value pop(const TensorDict& td, const Path& path) {
  Value value = td.at(path, "remove");
  del_(td, path);
  return value;
}

TensorDict del_(const TensorDict& td, const Path& path) {
  const leaf::Router router;
  Edit edit("remove", router);
  if (!edit.erase_at(td, path)) td.at(path, "remove");
  edit.commit();
  return td;
}

TensorDict create_nested(const TensorDict& td, const Path& path) {
  const leaf::Router router;
  Edit edit("create_nested", router);
  edit.reach(td, path, {}, [&](const TensorDict& parent, const Trail& trail, const Value&) {
    edit.put(parent, trail, make_node({.batch = parent.batch_size()}));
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
    return replace_contents(
        "update", td, update(resized_for(td, given, Trail()), given, {.is_leaf = options.is_leaf}));
  }
  const size_t rank = std::min(td.dim(), given.dim());
  if (!same_shape(ShapeRef(td.batch_size()).slice(0, rank),
                  ShapeRef(given.batch_size()).slice(0, rank))) {
    fail(ErrorKind::Runtime, "update: the source has batch size ", ShapeRef(given.batch_size()),
         ", not ", ShapeRef(td.batch_size()), ". Pass update_batch_size=True to take it.");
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
    for_each_stored(source,
                    [&](const Trail& trail, const Value&) { td.at(trail.path(), "update_"); });
  }
  edit.commit();
  return td;
}

TensorDict set_at_(const TensorDict& td, const Path& path, const Value& value, IndexRef where) {
  // The entry alone, with as many batch dimensions as the index needs.
  const Path key = path.empty() ? path : Path(path.back());
  TensorDict part = select(path.size() > 1 ? td.child(Path(path.parent()), "set_at_") : td, key);
  const Value entry = part->is_lazy() ? Value() : part.at(key);
  if (entry.is_tensor() && !entry.tensor().is_nested())
    part = batched_throughout(key.front(), entry.tensor());
  else if (entry.is_node()) {
    assign(entry.node(), where, value);
    return td;
  }
  assign(part, where, set(make_node({}), key, value));
  return td;
}

TensorDict set_at_(const TensorDict& td, const Path& path, const at::Scalar& number,
                   IndexRef where) {
  TensorDict part = select(td, path);
  const Value entry = has_lazy(part) ? Value() : part.at(path);
  if (entry.is_tensor() && !entry.tensor().is_nested())
    part = batched_throughout(path.back(), entry.tensor());
  assign(part, where, number);
  return td;
}

TensorDict update_at_(const TensorDict& td, const TensorDict& source, IndexRef where) {
  for_each_stored(source, [&](const Trail& trail, const Value&) {
    if (!td->is_lazy() && !td.contains(trail.path())) td.at(trail.path(), "update_at_");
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
