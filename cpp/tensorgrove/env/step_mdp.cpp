#include "tensorgrove/env/step_mdp.h"

#include <algorithm>

#include "tensorgrove/core/store.h"
#include "tensorgrove/env/env_specs.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {
namespace {

bool is_at(const Trail& trail, const Path& path) {
  return path.size() == trail.depth() && path.back() == trail.key() &&
         (path.size() == 1 || path == trail.path());
}

/// What the next input does not keep.
struct Dropped {
  c10::ArrayRef<Path> keys;
  /// Nested containers go if they lose all their entries. With this, also if they had none.
  bool empty_ones = false;
  /// If given, new entries go unless it admits them.
  c10::function_ref<bool(const Path&)> admits = {};
};

bool has_no_entry(const TensorDict& td) {
  if (!td.defined()) return true;
  if (td->header.tag) return false;
  return td->is_lazy() ? std::ranges::all_of(td->members()->list, has_no_entry)
                       : outlined(td)->entries().empty();
}

/// Whether a container has grown or shrunk in the step, as a history does. `next` may be undefined.
bool is_resized(const TensorDict& root, const TensorDict& next) {
  return next.defined() && !starts_with(root.batch_size(), next.batch_size()) &&
         !starts_with(next.batch_size(), root.batch_size());
}

/// `root` overlaid with `next`. Either may be undefined.
TensorDict overlay(const TensorDict& root, const TensorDict& next, const Dropped& dropped,
                   const Trail& trail) {
  if (root.defined() && root->is_store()) return overlay(loaded(root), next, dropped, trail);
  if (next.defined() && next->is_store()) return overlay(root, loaded(next), dropped, trail);
  if (Value(root).is_lazy() || Value(next).is_lazy()) {
    const Lazy stack(Value(root).is_lazy() ? root : next);
    const auto rows = [&](const TensorDict& td) {
      return td.defined() ? unbind(td, static_cast<int64_t>(stack.dim()))
                          : std::vector<TensorDict>(stack.size());
    };
    std::vector<TensorDict> members = rows(root);
    const std::vector<TensorDict> news = rows(next);
    for (size_t at = 0; at < members.size(); ++at)
      members[at] = overlay(members[at], news.at(at), dropped, trail);
    return stack.with(std::move(members));
  }
  Entries entries;
  const auto add = [&](const Key& key, const Value* old, const Value* fresh) {
    const Trail here(trail, key);
    if (std::ranges::any_of(dropped.keys, [&](const Path& path) { return is_at(here, path); }))
      return;
    if (old == nullptr && dropped.admits && !dropped.admits(here.path())) return;
    const Value& value = fresh != nullptr ? *fresh : *old;
    if (!value.is_nested()) return entries.append(key, value);
    const TensorDict after = fresh != nullptr ? fresh->node() : TensorDict();
    const bool stays = old != nullptr && old->is_nested() && !is_resized(old->node(), after);
    const TensorDict before = stays ? old->node() : TensorDict();
    TensorDict child = overlay(before, after, dropped, here);
    if (!has_no_entry(child) ||
        (!dropped.empty_ones && has_no_entry(before) && has_no_entry(after)))
      entries.append(key, std::move(child));
  };
  const Entries none;
  const Entries& olds = root.defined() ? root->entries() : none;
  const Entries& news = next.defined() ? next->entries() : none;
  size_t replaced = 0;
  for (size_t i = 0; i < olds.size(); ++i) {
    if (trail.depth() == 0 && olds.key(i) == step_keys().next) continue;
    const Value* fresh = news.find(olds.key(i));
    replaced += fresh != nullptr ? 1 : 0;
    add(olds.key(i), &olds.value(i), fresh);
  }
  for (size_t i = 0; i < news.size() && replaced < news.size(); ++i) {
    if (olds.find(news.key(i)) == nullptr) add(news.key(i), nullptr, &news.value(i));
  }
  const bool root_leads = root.defined() && (!next.defined() || root.dim() <= next.dim());
  return make_node((root_leads ? root : next)->header, std::move(entries));
}

}  // namespace

TensorDict lift_next(const TensorDict& transition, c10::ArrayRef<Path> dropped,
                     c10::function_ref<bool(const Path&)> admits) {
  return overlay(transition, transition.child(step_keys().next, "step_mdp"),
                 {.keys = dropped, .admits = admits}, Trail());
}

TensorDict overlaid(const TensorDict& old, const TensorDict& fresh) {
  return overlay(old, fresh, {}, Trail());
}

TensorDict step_mdp(const TensorDict& transition, const StepMdpOptions& options) {
  std::vector<Path> dropped;
  const auto drop = [&](const std::vector<Path>& keys) {
    dropped.insert(dropped.end(), keys.begin(), keys.end());
  };
  if (options.exclude_reward) drop(options.reward_keys);
  if (options.exclude_done) drop(options.done_keys);
  if (options.exclude_action) drop(options.action_keys);
  const TensorDict next = transition.child(step_keys().next, "step_mdp");
  const auto kept = options.exclude_action ? c10::ArrayRef<Path>() : options.action_keys;
  return overlay(options.keep_other ? transition : select(transition, kept, IfMissing::Skip), next,
                 {.keys = dropped, .empty_ones = true}, Trail());
}

}  // namespace tensorgrove
