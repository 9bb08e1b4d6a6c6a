#include "tensorgrove/ops/partition.h"

#include "tensorgrove/core/store.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

/// The entry of `td` at `from`, alone in a container like `td` and under the key `to`.
TensorDict moved(const TensorDict& td, const Path& from, const Path& to) {
  const TensorDict alone = copy(select(td, from));
  return from == to ? alone : without_empty(rename_key_(alone, from, to));
}

/// Removes the containers on the way to `path` that hold nothing.
void drop_emptied(const TensorDict& td, PathRef path) {
  for (size_t length = path.size() - 1; length > 0; --length) {
    const Path head(path.slice(0, length));
    const Value value = td.get(head);
    if (value.is_nested() && keys_of(value.node()).empty() && is_empty(value.node()))
      del_(td, head);
  }
}

void check_disjoint(std::vector<Path> paths, const char* role) {
  const auto order = [](const Path& a, const Path& b) {
    return std::ranges::lexicographical_compare(a, b, {}, &Key::text, &Key::text);
  };
  std::ranges::sort(paths, order);
  for (size_t at = 1; at < paths.size(); ++at) {
    if (is_under(paths[at], paths[at - 1]))
      fail(ErrorKind::Value, "rename_keys: the ", role, " ", paths[at - 1], " and ", paths[at],
           " overlap");
  }
}

}  // namespace

std::vector<TensorDict> split_keys(const TensorDict& td, c10::ArrayRef<KeySet> sets,
                                   const SplitOptions& options) {
  TensorDict rest = in_memory(td);
  std::vector<TensorDict> parts;
  for (const KeySet& own : sets) {
    std::vector<Renaming> keys = own.keys;
    for (const Item& item :
         own.test ? items(rest, {.nested = true, .leaves_only = true, .outline = true})
                  : std::vector<Item>()) {
      if (own.test(item.path, item.value.tensor())) keys.emplace_back(item.path, item.path);
    }
    const TensorDict& part = parts.emplace_back(empty(td, options.keep_structure));
    std::vector<Path> taken;
    for (const auto& [from, to] : keys) {
      if (rest.contains(from) || options.if_missing == IfMissing::Throw)
        update(part, moved(rest, from, to));
      else if (options.fallback.defined())
        set(part, to, options.fallback);
      taken.push_back(from);
    }
    rest = exclude(rest, taken);
  }
  parts.push_back(options.keep_structure ? copy(rest) : without_empty(rest));
  return parts;
}

TensorDict rename_keys(const TensorDict& td, c10::ArrayRef<Renaming> mapping,
                       IfMissing if_missing) {
  if (td->is_store()) return rename_keys(loaded(td), mapping, if_missing);
  std::vector<Path> sources;
  std::vector<Path> targets;
  for (const auto& [from, to] : mapping) {
    if (!td.contains(from) && if_missing == IfMissing::Skip) continue;
    sources.push_back(from);
    targets.push_back(to);
  }
  check_disjoint(sources, "sources");
  check_disjoint(targets, "destinations");
  const TensorDict result = copy(exclude(td, sources));
  for (const Path& from : sources) drop_emptied(result, from);
  for (size_t at = 0; at < sources.size(); ++at) {
    const Path& to = targets[at];
    for (size_t length = 1; length <= to.size(); ++length) {
      const Path head(PathRef(to).slice(0, length));
      if (length == to.size()
              ? result.contains(head)
              : lists(result, head, {.nested = true, .leaves_only = true, .is_leaf = is_any_leaf}))
        fail(ErrorKind::Value, "rename_keys: moving ", sources[at], " to ", to,
             " would overwrite the entry ", head);
    }
    const TensorDict alone = copy(select(td, sources[at]));
    rename_key_(alone, sources[at], to);
    if (!is_under(sources[at], to)) drop_emptied(alone, sources[at]);
    update(result, alone);
  }
  return result;
}

TensorDict without_empty(const TensorDict& td) {
  return filter(td, [](const Site&, const Value&) { return true; }, DropEmpty::Always);
}

TensorDict merge_tensordicts(c10::ArrayRef<TensorDict> parts,
                             c10::function_ref<Value(const Trail&, c10::ArrayRef<Value>)> combine) {
  if (parts.size() < 2)
    fail(ErrorKind::Runtime, "merge_tensordicts: needs at least two tensordicts, got ",
         parts.size());
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) {
    const Value combined = combine && std::ranges::all_of(values, &Value::is_tensor)
                               ? combine(site.trail, values)
                               : Value();
    return combined.defined() ? combined : *std::ranges::find_if(values, &Value::defined);
  };
  const std::vector<Value> others(parts.begin() + 1, parts.end());
  return apply(
      parts.front(), others, on_leaf,
      {.op = "merge_tensordicts", .pairing = Pairing::Union, .drop_empty = DropEmpty::Never});
}

}  // namespace tensorgrove
