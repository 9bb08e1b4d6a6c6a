#include "tensorgrove/ops/detail/edit.h"

#include <map>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {

namespace {

void restore(Node& parent, size_t slot, const Key& key, const Value& value) {
  const Entries& rest = parent.entries();
  Entries entries;
  for (size_t i = 0; i <= rest.size(); ++i) {
    if (i == std::min(slot, rest.size())) entries.put(key, value);
    if (i < rest.size()) entries.put(rest.key(i), rest.value(i));
  }
  parent.replace(std::move(entries));
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only an undefined handle throws, and none is logged
Edit::~Edit() {
  if (committed_) return;
  for (size_t i = undos_.size(); i-- > 0;) {
    Undo& undo = undos_[i];
    if (undo.all) {
      undo.parent->replace(*std::move(undo.all));
    } else if (undo.slot) {
      restore(*undo.parent, *undo.slot, undo.key, undo.old);
    } else if (undo.old.defined()) {
      undo.parent->put(undo.key, std::move(undo.old));
    } else {
      undo.parent->erase(undo.key);
    }
  }
}

Value Edit::put(const TensorDict& parent, const Trail& trail, Value value) {
  if (respects_locks_ || parent->kind() != Node::Kind::Dense) check_mutable(op_, *parent, trail);
  Value validated = validate_entry(op_, *parent, trail, std::move(value));
  if (clears_field(*parent, validated)) {
    erase(parent, trail);
    return validated;
  }
  undos_.push_back(
      {.parent = parent, .key = trail.key(), .old = parent->put(trail.key(), validated)});
  return validated;
}

void Edit::erase(const TensorDict& parent, const Trail& trail) {
  const size_t slot = parent->entries().slot(trail.key());
  if (slot == Entries::kAbsent) return;
  if (respects_locks_) check_mutable(op_, *parent, trail);
  undos_.push_back(
      {.parent = parent, .key = trail.key(), .old = parent->erase(trail.key()), .slot = slot});
}

bool Edit::erase_at(const TensorDict& root, PathRef path, const Trail& above) {
  if (path.empty()) return false;
  if (root->is_lazy()) {
    const Lazy lazy(root);
    return std::ranges::count_if(lazy.members(), [&](const TensorDict& member) {
             return erase_at(member, path, above);
           }) > 0;
  }
  if (root->is_store()) {
    defer(root, path, {}, Writing::Replacing,
          [key = Path(path)](Edit& edit, const TensorDict& draft, const Value&) {
            edit.erase_at(draft, key);
          });
    return root.contains(Path(path));
  }
  const Trail trail(above, path.front());
  const Value found = read_entry(root, trail);
  if (path.size() > 1) return found.is_nested() && erase_at(found.node(), path.slice(1), trail);
  erase(root, trail);
  return found.defined();
}

void Edit::erase_all(const TensorDict& root, c10::ArrayRef<Path> paths, const Trail& above) {
  if (root->is_lazy()) {
    const Lazy lazy(root);
    for (const TensorDict& member : lazy.members()) erase_all(member, paths, above);
    return;
  }
  if (root->is_store()) {
    for (const Path& path : paths) erase_at(root, path, above);
    return;
  }
  Entries entries = root->entries();
  const Key* removed = nullptr;
  std::map<size_t, std::vector<Path>> deeper;
  for (const Path& path : paths) {
    const size_t slot = path.empty() ? Entries::kAbsent : entries.slot(path.front());
    if (slot == Entries::kAbsent) continue;
    if (path.size() > 1) {
      deeper[slot].emplace_back(PathRef(path).slice(1));
      continue;
    }
    if (respects_locks_) check_mutable(op_, *root, Trail(above, path.front()));
    entries.value(slot) = {};
    removed = &path.front();
  }
  for (const auto& [slot, rests] : deeper) {
    const Value child = std::as_const(entries).value(slot);
    if (child.is_nested()) erase_all(child.node(), rests, Trail(above, entries.key(slot)));
  }
  if (removed == nullptr) return;
  entries.compact();
  undos_.push_back({.parent = root, .key = *removed, .all = root->replace(std::move(entries))});
}

void Edit::write(const Trail& trail, const Value& target, const Value& source) {
  if (target.is_tensor() && source.is_tensor()) {
    writes_.add(trail, target.tensor(), source.tensor());
  } else if (target.is_non_tensor() && source.is_non_tensor()) {
    writes_.add(trail, as_non_tensor(target.node()).array(), as_non_tensor(source.node()).array());
  } else {
    fail(ErrorKind::InPlace, op_, ": entry ", trail, " is ", target.description(), ", so ",
         source.description(), " cannot be written into it");
  }
}

void Edit::at_path(const TensorDict& root, PathRef path, const Value& value, AtEntry action,
                   Writing writing, const Trail& above) {
  if (path.empty()) fail(ErrorKind::Key, op_, ": a key needs at least one part");
  const Trail trail(above, path.front());
  if (root->is_store()) {
    defer(root, path, value, writing,
          [=, key = Path(path)](Edit& edit, const TensorDict& draft, const Value& source) {
            edit.at_path(draft, key, source, action);
          });
    return;
  }
  if (root->is_lazy()) {
    const Lazy lazy(root);
    const std::vector<Value> parts = lazy.split(op_, trail, value);
    for (size_t at = 0; at < parts.size(); ++at)
      at_path(lazy[at], path, parts[at], action, writing, above);
    return;
  }
  if (path.size() == 1) return action(*this, root, trail, value);
  const Value* found = root->find(path.front());
  const Header& header = root->header;
  const Value child =
      found != nullptr
          ? *found
          : put(root, trail,
                make_node({.batch = header.batch, .names = header.names, .device = header.device}));
  if (!child.is_nested()) {
    fail(ErrorKind::Value, op_, ": there can be no entry ", trail.path() / path.slice(1),
         ", because ", trail, " is ", child.description());
  }
  at_path(child.node(), path.slice(1), value, action, writing, trail);
}

StoreChange& Edit::defer(const TensorDict& store, PathRef path, const Value& source,
                         Writing writing, OnDraft change) {
  // The source is read now, since it may be a part of the same store.
  const Value given = source.is_nested() ? in_memory(source.node()) : source;
  std::vector<Path> keys;
  if (writing == Writing::InPlace && given.is_nested())
    for_each_stored(given.node(), [&](const Trail& trail, const Value&) {
      keys.push_back(Path(path) / trail.path());
    });
  else if (writing == Writing::InPlace)
    keys.emplace_back(path);
  const auto apply = [this, given, change = std::move(change)](const TensorDict& draft) {
    Edit edit(op_);
    edit.respects_locks_ = respects_locks_;
    change(edit, draft, given);
    edit.commit();
  };
  defer({.store = store,
         .kind = StoreChange::Kind::Overwrite,
         .keys = std::move(keys),
         .apply = apply});
  return stores_.back();
}

void Edit::set(const TensorDict& root, PathRef path, const Value& value, const Trail& above) {
  at_path(
      root, path, value,
      [](Edit& edit, const TensorDict& parent, const Trail& trail, const Value& part) {
        edit.put(parent, trail, part);
      },
      Writing::Replacing, above);
}

void Edit::commit() {
  tensorgrove::commit(stores_);
  writes_.commit();
  committed_ = true;
  for (const Undo& undo : undos_) {
    if (const Value* stored = undo.parent->find(undo.key)) adopt_names(undo.parent, *stored);
  }
}

}  // namespace tensorgrove
