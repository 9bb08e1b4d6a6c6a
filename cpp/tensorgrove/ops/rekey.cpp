#include "tensorgrove/ops/rekey.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/edit.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

/// Adds the entry of `td` at `path` to `result`, and returns whether there was one.
bool select_into(const TensorDict& result, const TensorDict& td, PathRef path) {
  const Node* source = &*td;
  Node* target = &*result;
  for (size_t i = 0; i < path.size(); ++i) {
    const Value* value = source->entries().find(path[i]);
    if (value == nullptr) return false;
    if (i + 1 == path.size()) {
      target->put(path[i], *value);
      return true;
    }
    if (!value->is_nested()) return false;
    const Value* selected = target->entries().find(path[i]);
    if (selected == nullptr) {
      target->put(path[i], make_node(value->node()->header));
      selected = &target->entries().values().back();
    } else if (selected->is(*value)) {
      return value->node().find(path.slice(i + 1)) != nullptr;
    }
    source = &*value->node();
    target = &*selected->node();
  }
  return false;
}

TensorDict exclude_below(const TensorDict& td, c10::ArrayRef<PathRef> paths, const Trail& trail) {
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

using Replacements = std::vector<std::pair<TensorDict, Entries>>;

void plan_become(const char* op, const TensorDict& td, const TensorDict& result, const Trail& trail,
                 Replacements& plan) {
  Entries entries = result->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Value* old = td->entries().find(entries.key(i));
    Value& value = entries.value(i);
    if (old == nullptr || !old->is_nested() || !value.is_nested() || old->is(value)) continue;
    plan_become(op, old->node(), value.node(), Trail(trail, entries.key(i)), plan);
    value = *old;
  }
  if (td->locked()) {
    if (trail.depth() > 0) fail_frozen(op, *td, trail.path());
    fail(ErrorKind::Runtime, op,
         ": cannot work in place on a locked tensordict. Call unlock_() first.");
  }
  plan.emplace_back(td, std::move(entries));
}

}  // namespace

TensorDict select(const TensorDict& td, c10::ArrayRef<Path> paths, IfMissing if_missing) {
  TensorDict result = make_node(td->header);
  for (const Path& path : paths) {
    if (!select_into(result, td, path) && if_missing == IfMissing::Throw) td.at(path, "select");
  }
  return result;
}

TensorDict exclude(const TensorDict& td, c10::ArrayRef<Path> paths) {
  return exclude_below(td, c10::SmallVector<PathRef, 8>(paths.begin(), paths.end()), Trail());
}

TensorDict flatten_keys(const TensorDict& td, std::string_view separator, const LeafTest& is_leaf) {
  Entries entries;
  for (Item& item : items(td, {.nested = true, .leaves_only = true, .is_leaf = is_leaf})) {
    const Key key = item.path.size() == 1 ? item.path.front() : Key(item.path.join(separator));
    if (entries.find(key) != nullptr) {
      fail(ErrorKind::Key, "flatten_keys: two entries would both become ", Path(key),
           ". Choose another separator.");
    }
    entries.append(key, std::move(item.value));
  }
  return make_node(td->header, std::move(entries));
}

TensorDict unflatten_keys(const TensorDict& td, std::string_view separator) {
  if (separator.empty()) fail(ErrorKind::Value, "unflatten_keys: the separator is empty");
  Entries kept = copy(td)->entries();
  std::vector<Item> moved;
  for (size_t i = 0; i < kept.size(); ++i) {
    Path path = split_key(kept.key(i), separator);
    if (path.size() > 1)
      moved.push_back({.path = std::move(path), .value = std::exchange(kept.value(i), {})});
  }
  kept.compact();
  TensorDict result = make_node(td->header, std::move(kept));
  for (Item& item : moved) {
    for (size_t length = 1; length <= item.path.size(); ++length) {
      const PathRef head = PathRef(item.path).slice(0, length);
      const Value* taken = result.find(head);
      if (taken == nullptr) break;
      if (length == item.path.size() || !taken->is_nested()) {
        fail(ErrorKind::Key, "unflatten_keys: ", Path(item.path.join(separator)),
             " would overwrite the entry ", Path(head));
      }
    }
    set(result, item.path, std::move(item.value));
  }
  return result;
}

TensorDict become(const char* op, const TensorDict& td, const TensorDict& result) {
  Replacements plan;
  plan_become(op, td, result, Trail(), plan);
  for (auto& [node, entries] : plan) entries = node->replace(std::move(entries));
  return td;
}

TensorDict rename_key_(const TensorDict& td, const Path& from, const Path& to, IfTaken if_taken) {
  Value value = td.at(from, "rename_key_");
  if (from == to) return td;
  if (if_taken == IfTaken::Throw && td.contains(to))
    fail(ErrorKind::Key, "rename_key_: there is already an entry ", to);
  const leaf::Router router;
  Edit edit("rename_key_", router);
  edit.reach(td, from,
             [&](const TensorDict& parent, const Trail& trail) { edit.erase(parent, trail); });
  edit.reach(td, to,
             [&](const TensorDict& parent, const Trail& trail) { edit.put(parent, trail, value); });
  edit.commit();
  return td;
}

}  // namespace tensorgrove
