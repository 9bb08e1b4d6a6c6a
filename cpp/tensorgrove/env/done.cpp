#include "tensorgrove/env/done.h"

#include <algorithm>

#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/masks.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {
namespace {

/// The container at `prefix`, or an undefined one.
TensorDict level(const TensorDict& data, PathRef prefix) {
  if (prefix.empty()) return data;
  const Value value = data.get(Path(prefix));
  return value.is_nested() ? value.node() : TensorDict();
}

/// Calls `action` on each flag of `group` that `data` has.
template <class Action>
void for_each_flag(const DoneGroup& group, const TensorDict& data, Action action) {
  const TensorDict node = level(data, group.prefix);
  if (!node.defined()) return;
  for (const SpecItem& flag : group.flags) {
    if (const Value value = node.get(flag.path); value.is_tensor()) action(flag, value.tensor());
  }
}

/// Calls `action` on the flags that end an episode: "done", or all if there is no such entry.
template <class Action>
void for_each_ending(const DoneGroup& group, const TensorDict& data, Action action) {
  const TensorDict node = level(data, group.prefix);
  if (const Value done = node.defined() ? node.get(step_keys().done) : Value(); done.is_tensor())
    return action(done.tensor());
  for_each_flag(group, data, [&](const SpecItem&, const Tensor& flag) { action(flag); });
}

/// Where the group's episode has ended; undefined if `data` has no flag of it.
Tensor union_of_flags(const DoneGroup& group, const TensorDict& data) {
  const leaf::Router router;
  Tensor result;
  for_each_ending(group, data, [&](const Tensor& flag) {
    result = leaf::either(router, flag, result.defined() ? result : flag);
  });
  return result;
}

void derive_missing_flags(const DoneGroup& group, c10::IntArrayRef lead, const TensorDict& node) {
  const auto is_given = [&](const Key& name) { return node.get(name).is_tensor(); };
  c10::SmallVector<Item, 3> derived;
  for (const auto& [name, spec] : group.flags) {
    if (node.contains(name)) continue;
    Tensor flag;
    for (const Key& key : sources_of_flag(group, name.back(), is_given)) {
      const Tensor source = node.tensor(key);
      flag = flag.defined() ? leaf::either(leaf::Router(), flag, source) : source;
    }
    derived.push_back({.path = name, .value = flag.defined() ? Value(flag) : spec->zero(lead)});
  }
  for (const auto& [name, flag] : derived) set(node, name, flag);
}

/// A reset mask, with the level that it governs.
struct ResetMask {
  const DoneGroup* group;
  Tensor mask;
};

c10::SmallVector<ResetMask, 2> governing_masks(const StepPlan& plan, const TensorDict& input) {
  c10::SmallVector<ResetMask, 2> masks;
  for (const DoneGroup& group : plan.groups) {
    const auto overrides = [&](const ResetMask& outer) {
      return is_under(group.prefix, outer.group->prefix);
    };
    if (input.contains(group.reset_key) && std::ranges::none_of(masks, overrides)) {
      masks.push_back({.group = &group, .mask = input.tensor(group.reset_key, "reset")});
    }
  }
  return masks;
}

/// Removes from `td` the nested containers that have another size in `source`, such as a history.
void drop_resized(const TensorDict& td, const TensorDict& source) {
  if (td->is_lazy()) {
    const Lazy stack(td);
    const std::vector<TensorDict> rows = unbind(source, static_cast<int64_t>(stack.dim()));
    for (size_t at = 0; at < stack.size(); ++at) drop_resized(stack[at], rows.at(at));
    return;
  }
  const Entries entries = td->entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    const Value& old = entries.value(at);
    const Value fresh = old.is_nested() ? source.get(entries.key(at)) : Value();
    if (!fresh.is_nested()) continue;
    if (same_shape(old.shape(), fresh.shape())) {
      drop_resized(old.node(), fresh.node());
    } else if (old.shape().size() == fresh.shape().size()) {
      pop(td, entries.key(at));
    }
  }
}

}  // namespace

c10::SmallVector<Key, 2> sources_of_flag(const DoneGroup& group, const Key& name,
                                         c10::function_ref<bool(const Key&)> is_given) {
  const StepKeys& keys = step_keys();
  c10::SmallVector<Key, 2> sources;
  if (name == keys.done) {
    if (is_given(keys.terminated)) sources.push_back(keys.terminated);
    if (is_given(keys.truncated)) sources.push_back(keys.truncated);
  } else if (name == keys.terminated && is_given(keys.done)) {
    if (is_given(keys.truncated)) {
      fail(ErrorKind::Runtime, "the environment gave ", group.prefix / keys.done,
           R"( and "truncated" but no "terminated", which cannot be derived from them)");
    }
    sources.push_back(keys.done);
  }
  return sources;
}

void fit_to_spec(const char* op, const TensorDict& data, const SpecItem& entry,
                 c10::IntArrayRef lead) {
  if (entry.spec->is_dynamic()) return;
  const Tensor tensor = data.tensor(entry.path, op);
  c10::DimVector shape(lead);
  shape.append(entry.spec->shape());
  if (tensor.sizes() == c10::IntArrayRef(shape)) return;
  if (tensor.numel() != c10::multiply_integers(shape)) {
    fail(ErrorKind::Runtime, op, ": entry ", entry.path, " has shape ", tensor.sizes(),
         ", but its spec asks for ", c10::IntArrayRef(shape));
  }
  set(data, entry.path, tensor.reshape(shape));
}

void complete_done(const StepPlan& plan, c10::IntArrayRef lead, const TensorDict& data) {
  for (const DoneGroup& group : plan.groups) {
    const TensorDict node = level(data, group.prefix);
    if (!node.defined()) continue;
    bool is_complete = true;
    for (const SpecItem& flag : group.flags) {
      if (node.contains(flag.path)) {
        fit_to_spec("done flag", node, flag, lead);
      } else {
        is_complete = false;
      }
    }
    if (!is_complete) derive_missing_flags(group, lead, node);
  }
}

bool any_done(const StepPlan& plan, const TensorDict& data) {
  const leaf::Router router;
  bool found = false;
  for (const DoneGroup& group : plan.groups) {
    if (!group.outermost) continue;
    for_each_ending(group, data, [&](const Tensor& flag) {
      found = found || leaf::holds(router, flag, leaf::Quantifier::Any);
    });
  }
  return found;
}

TensorDict ending_flags(const StepPlan& plan, const TensorDict& data) {
  std::vector<Path> keys;
  for (const DoneGroup& group : plan.groups) {
    const bool has_done = data.contains(group.prefix / step_keys().done);
    for (const SpecItem& flag : group.flags) {
      if (group.outermost && !has_done) keys.push_back(group.prefix / flag.path);
    }
    if (group.outermost && has_done) keys.push_back(group.prefix / step_keys().done);
  }
  return select(data, keys, IfMissing::Skip);
}

Tensor done_rows(const StepPlan& plan, const TensorDict& data) {
  Tensor rows;
  for (const DoneGroup& group : plan.groups) {
    const Tensor flags = group.outermost ? union_of_flags(group, data) : Tensor();
    if (!flags.defined()) continue;
    const Tensor own = row_mask(group.prefix / step_keys().done, flags, data.batch_size());
    rows = rows.defined() ? rows.logical_or(own) : own;
  }
  return rows.defined() ? rows
                        : leaf::zeros(leaf::Router(), pinned(data.batch_size()), at::kBool,
                                      data->header.device);
}

void write_reset_masks(const StepPlan& plan, const TensorDict& data) {
  for (const DoneGroup& group : plan.groups) {
    if (Tensor flags = union_of_flags(group, data); flags.defined())
      set(data, group.reset_key, std::move(flags));
  }
}

TensorDict flags_and_masks(const StepPlan& plan, const TensorDict& input, const TensorDict& fresh) {
  TensorDict both = copy(select(fresh, plan.keys_of(Role::Done), IfMissing::Skip));
  return input.defined() ? update(both, select(input, plan.reset_keys, IfMissing::Skip)) : both;
}

void check_not_done(const StepPlan& plan, const TensorDict& input, const TensorDict& fresh) {
  if (is_on_accelerator(first_tensor(fresh))) {
    const TensorDict both = to(flags_and_masks(plan, input, fresh), {.device = at::kCPU});
    return check_not_done(plan, both, both);
  }
  const auto masks =
      input.defined() ? governing_masks(plan, input) : c10::SmallVector<ResetMask, 2>();
  for (const DoneGroup& group : plan.groups) {
    if (!group.outermost) continue;
    for_each_flag(group, fresh, [&](const SpecItem& spec, const Tensor& flag) {
      if (!any_set(flag)) return;
      const ResetMask* mask = std::ranges::find(masks, &group, &ResetMask::group);
      const Shape batch = level(fresh, group.prefix).batch_size();
      if (mask != masks.end() && !any_set(row_mask(group.reset_key, mask->mask, batch)
                                              .logical_and(row_mask(spec.path, flag, batch))))
        return;
      fail(ErrorKind::Runtime, "reset: the flag ", group.prefix / spec.path,
           " is set right after a reset. If that is intended, pass allow_done_after_reset=True.");
    });
  }
}

Tensor reset_rows(const StepPlan& plan, const TensorDict& input, size_t rank) {
  Tensor rows;
  if (!input.defined()) return rows;
  for (const auto& [group, mask] : governing_masks(plan, input)) {
    const Tensor own =
        row_mask(group->reset_key, mask, ShapeRef(input.batch_size()).slice(0, rank));
    rows = rows.defined() ? rows.logical_or(own) : own;
  }
  return rows;
}

void merge_reset(const StepPlan& plan, const TensorDict& input, const TensorDict& fresh) {
  const auto masks = governing_masks(plan, input);
  TensorDict result = fresh;
  if (std::ranges::any_of(masks, [](const ResetMask& own) {
        return is_on_accelerator(own.mask) || !all_set(own.mask);
      })) {
    result = copy(fresh);
    for (const auto& [group, mask] : masks) {
      const TensorDict node = group->prefix.empty() ? TensorDict() : level(fresh, group->prefix);
      if (!node.defined()) continue;
      set(result, group->prefix,
          blend_rows(row_mask(group->reset_key, mask, node.batch_size()), node,
                     level(input, group->prefix)));
    }
    // Entries outside all masked levels follow the rows in which anything is reset.
    result = blend_rows(reset_rows(plan, input, input.dim()), result, input);
  }
  const auto varies = [](const SpecItem& leaf) { return leaf.spec->is_dynamic(); };
  if (std::ranges::any_of(plan.leaves_of(Role::Observation), varies)) drop_resized(input, result);
  update(input, result);
  for (const Path& key : plan.reset_keys) {
    if (input.contains(key)) pop(input, key);
  }
}

}  // namespace tensorgrove
