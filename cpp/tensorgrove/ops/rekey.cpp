#include "tensorgrove/ops/rekey.h"

#include <array>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/detail/edit.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

/// The entries of `td` at `paths`, which may be missing.
TensorDict select_below(const TensorDict& td, c10::ArrayRef<PathRef> paths, const Trail& trail) {
  if (td->kind() == Node::Kind::NonTensor) return copy(td);
  if (td->is_store()) {
    const std::vector<Path> keys(paths.begin(), paths.end());
    return select_below(as_store(td).read(keys, Copy::ReadOnly), paths, trail);
  }
  if (td->is_lazy())
    return Lazy(td).map(
        [&](const TensorDict& member) { return select_below(member, paths, trail); });
  Entries entries;
  c10::SmallVector<c10::SmallVector<PathRef, 2>, 4> rests;
  c10::SmallVector<bool, 8> is_whole;
  for (const PathRef path : paths) {
    const Value* value = path.empty() ? nullptr : td->find(path.front());
    if (value == nullptr || (path.size() > 1 && !value->is_nested())) continue;
    size_t slot = entries.slot(path.front());
    if (slot == Entries::kAbsent) {
      slot = entries.size();
      entries.append(path.front(), *value);
      is_whole.push_back(false);
    }
    if (path.size() == 1) {
      is_whole[slot] = true;
    } else {
      rests.resize(std::max(rests.size(), slot + 1));
      rests[slot].push_back(path.slice(1));
    }
  }
  for (size_t i = 0; i < rests.size(); ++i) {
    if (!is_whole[i])
      entries.value(i) =
          select_below(entries.value(i).node(), rests[i], Trail(trail, entries.key(i)));
  }
  return make_node(td->header, std::move(entries));
}

/// A container like `td` with other entries. It drops a tensorclass whose fields they are not.
TensorDict rekeyed(const TensorDict& td, Entries entries) {
  Header header = td->header;
  const Schema* schema = tensorclass_of(header.tag);
  if (schema != nullptr &&
      !std::ranges::all_of(entries.keys(), [&](const Key& key) { return schema->has(key); }))
    header.tag = {};
  return make_node(std::move(header), std::move(entries));
}

/// `function` of each member, for a function that may drop the class of a tensorclass.
TensorDict map_rekeyed(const TensorDict& td,
                       c10::function_ref<TensorDict(const TensorDict&)> function) {
  TensorDict result = Lazy(td).map(function);
  const auto has_class = [&](const TensorDict& member) {
    return member->header.tag.is(td->header.tag);
  };
  if (tensorclass_of(td->header.tag) != nullptr &&
      !std::ranges::all_of(Lazy(result).members(), has_class))
    result->header.tag = {};
  return result;
}

/// Joins keys, and remembers recent results, since programs flatten the same structure again and
/// again and a new key costs ten times a known one.
class KeyJoiner {
 public:
  explicit KeyJoiner(std::string_view separator) : separator_(separator) {
    static thread_local std::vector<Joined> recent(size_t{1} << kBits);
    recent_ = &recent;
  }

  Key join(const Key& head, const Key& tail) const {
    const auto address = [](const Key& key) { return reinterpret_cast<uintptr_t>(key.id()); };
    const auto matches = [&](const Joined& known) {
      return known && (*known)[0] == head && (*known)[1] == separator_ && (*known)[2] == tail;
    };
    // Each hash has two slots, so that two colliding keys of one container do not evict each other.
    const size_t place = mixed(mixed(address(head)) + address(tail)) >> (64 - kBits);
    Joined& first = (*recent_)[place];
    Joined& second = (*recent_)[place ^ 1U];
    if (matches(second)) return (*second)[3];
    if (!matches(first)) {
      Joined made{{head, separator_, tail, Key(head.text() + separator_.text() + tail.text())}};
      Joined evicted = std::exchange(first, std::move(made));
      if (evicted) second = std::move(evicted);
    }
    return (*first)[3];
  }

 private:
  static constexpr unsigned kBits = 12;
  /// The head, the separator, the tail and the joined key.
  using Joined = std::optional<std::array<Key, 4>>;
  Key separator_;
  std::vector<Joined>* recent_;
};

void flatten_into(Entries& flat, const TensorDict& td, const Key* prefix, const KeyJoiner& joiner,
                  const LeafTest& is_leaf, const Trail& trail) {
  const Entries entries = entries_of("flatten_keys", td, trail);
  for (size_t i = 0; i < entries.size(); ++i) {
    const Value& value = entries.value(i);
    const Key key = prefix != nullptr ? joiner.join(*prefix, entries.key(i)) : entries.key(i);
    if (is_leaf(value)) {
      if (flat.find(key) != nullptr)
        fail(ErrorKind::Key, "flatten_keys: two entries would both become ", Path(key),
             ". Choose another separator.");
      flat.append(key, value);
    } else if (value.is_nested()) {
      flatten_into(flat, value.node(), &key, joiner, is_leaf, Trail(trail, entries.key(i)));
    }
  }
}

TensorDict exclude_below(const TensorDict& td, c10::ArrayRef<PathRef> paths, const Trail& trail) {
  if (td->kind() == Node::Kind::NonTensor) return copy(td);
  if (td->is_store()) {
    std::vector<Path> kept;
    for (Item& item : leaves(exclude_below(outlined(td), paths, trail)))
      kept.push_back(std::move(item.path));
    return exclude_below(as_store(td).read(kept, Copy::ReadOnly), paths, trail);
  }
  if (td->is_lazy())
    return Lazy(td).map(
        [&](const TensorDict& member) { return exclude_below(member, paths, trail); });
  Entries entries = td->entries();
  c10::SmallVector<std::pair<size_t, PathRef>, 4> deeper;
  for (const PathRef path : paths) {
    const size_t slot = path.empty() ? Entries::kAbsent : entries.slot(path.front());
    if (slot == Entries::kAbsent) continue;
    if (path.size() == 1) {
      entries.value(slot) = {};
    } else {
      deeper.emplace_back(slot, path.slice(1));
    }
  }
  std::ranges::sort(deeper, {}, &std::pair<size_t, PathRef>::first);
  for (size_t i = 0; i < deeper.size();) {
    const size_t slot = deeper[i].first;
    c10::SmallVector<PathRef, 4> rests;
    for (; i < deeper.size() && deeper[i].first == slot; ++i) rests.push_back(deeper[i].second);
    Value& child = entries.value(slot);
    if (child.is_nested())
      child = exclude_below(child.node(), rests, Trail(trail, entries.key(slot)));
  }
  entries.compact();
  return make_node(td->header, std::move(entries));
}

Path split_key(const Key& key, std::string_view separator) {
  Path path;
  std::string_view rest = key.text();
  for (size_t end = rest.find(separator); end != std::string_view::npos;
       end = rest.find(separator)) {
    path.emplace_back(rest.substr(0, end));
    rest.remove_prefix(end + separator.size());
  }
  path.emplace_back(rest);
  return path;
}

void move_entry(Edit& edit, const TensorDict& td, const Path& from, const Path& to) {
  if (td->is_lazy()) {
    const Lazy lazy(td);
    for (const TensorDict& member : lazy.members()) {
      if (member.contains(from)) move_entry(edit, member, from, to);
    }
    return;
  }
  // Within one store the entry is moved, and not read.
  if (const auto [store, rest] = find_store(td, from); store.defined()) {
    const size_t depth = from.size() - rest.size();
    if (to.size() > depth && is_under(to, PathRef(from).slice(0, depth))) {
      edit.defer(store, {}, {}, Edit::Writing::Replacing,
                 [old = Path(rest), key = Path(PathRef(to).slice(depth))](
                     Edit& own, const TensorDict& draft, const Value&) {
                   move_entry(own, draft, old, key);
                 });
      return;
    }
  }
  const Value value = removable_entry(td, from, "get");
  edit.erase_at(td, from);
  edit.set(td, to, value);
}

/// The container of the entry `from`, if `to` is in it too, and it takes any new key.
TensorDict plain_parent(const TensorDict& td, const Path& from, const Path& to) {
  if (from.empty() || from.size() != to.size()) return {};
  TensorDict parent = td;
  for (size_t at = 0; parent->kind() == Node::Kind::Dense; ++at) {
    if (at + 1 == from.size())
      return parent->locked() || tensorclass_of(parent->header.tag) != nullptr ? TensorDict()
                                                                               : parent;
    if (from[at] != to[at]) break;
    parent = parent->find(from[at])->node();
  }
  return {};
}

}  // namespace

TensorDict select(const TensorDict& td, c10::ArrayRef<Path> paths, IfMissing if_missing) {
  for (const Path& path : paths) {
    if (if_missing == IfMissing::Skip || td.contains(path)) continue;
    const Schema* schema =
        if_missing == IfMissing::ThrowUnlessField ? tensorclass_of(td->header.tag) : nullptr;
    if (schema == nullptr || path.size() != 1 || !schema->has(path.front())) td.at(path, "select");
  }
  return select_below(td, c10::SmallVector<PathRef, 8>(paths.begin(), paths.end()), Trail());
}

TensorDict exclude(const TensorDict& td, c10::ArrayRef<Path> paths) {
  return exclude_below(td, c10::SmallVector<PathRef, 8>(paths.begin(), paths.end()), Trail());
}

TensorDict flatten_keys(const TensorDict& td, std::string_view separator, const LeafTest& is_leaf) {
  if (td->kind() == Node::Kind::NonTensor) return copy(td);
  if (td->is_store()) return flatten_keys(loaded(td), separator, is_leaf);
  if (td->is_lazy())
    return map_rekeyed(
        td, [&](const TensorDict& member) { return flatten_keys(member, separator, is_leaf); });
  Entries entries;
  entries.reserve(estimate_leaves(td));
  flatten_into(entries, td, nullptr, KeyJoiner(separator), is_leaf, Trail());
  return rekeyed(td, std::move(entries));
}

TensorDict unflatten_keys(const TensorDict& td, std::string_view separator) {
  if (separator.empty()) fail(ErrorKind::Value, "unflatten_keys: the separator is empty");
  if (td->kind() == Node::Kind::NonTensor) return copy(td);
  if (td->is_store()) return unflatten_keys(loaded(td), separator);
  if (td->is_lazy())
    return map_rekeyed(td,
                       [&](const TensorDict& member) { return unflatten_keys(member, separator); });
  Entries kept = copy(td)->entries();
  std::vector<Item> moved;
  for (size_t i = 0; i < kept.size(); ++i) {
    Path path = split_key(kept.key(i), separator);
    if (path.size() > 1)
      moved.push_back({.path = std::move(path), .value = std::exchange(kept.value(i), {})});
  }
  kept.compact();
  Header header = td->header;
  header.tag = {};
  const TensorDict result = make_node(std::move(header), std::move(kept));
  for (Item& item : moved) {
    for (size_t length = 1; length <= item.path.size(); ++length) {
      const Path head(PathRef(item.path).slice(0, length));
      if (!result.contains(head)) break;
      if (length == item.path.size() || !result.at(head).is_nested()) {
        fail(ErrorKind::Key, "unflatten_keys: ", Path(item.path.join(separator)),
             " would overwrite the entry ", head);
      }
    }
    set(result, item.path, std::move(item.value));
  }
  return rekeyed(td, result->replace({}));
}

TensorDict rename_key_(const TensorDict& td, const Path& from, const Path& to, IfTaken if_taken) {
  if (!td.contains(from)) td.at(from, "rename_key_");
  if (from == to) return td;
  if (if_taken == IfTaken::Throw && !is_locked(td) && td.contains(to))
    fail(ErrorKind::Key, "rename_key_: there is already an entry ", to);
  if (const TensorDict parent = plain_parent(td, from, to); parent.defined()) {
    // The entry fits there already, so there is nothing to undo, which would need its position.
    Value moved = *parent->find(from.back());
    del_(td, from);
    parent->put(to.back(), std::move(moved));
    return td;
  }
  Edit edit("rename_key_");
  move_entry(edit, td, from, to);
  edit.commit();
  return td;
}

}  // namespace tensorgrove
