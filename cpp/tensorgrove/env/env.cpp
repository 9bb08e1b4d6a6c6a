#include "tensorgrove/env/env.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/env/seed.h"
#include "tensorgrove/env/snapshot.h"
#include "tensorgrove/env/step_mdp.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/ops/walk.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/stacked.h"

namespace tensorgrove {
namespace {

/// A copy of `mask`, in which a choice that has no option left, as at the end of a game, has all.
Tensor usable_mask(const DiscreteSpec& spec, const Tensor& mask) {
  // A mask over a grid has the options of one choice in several dimensions.
  const int64_t rank = std::ssize(spec.shape()) - (spec.is_one_hot() ? 1 : 0);
  if (mask.dim() > rank + 1 && spec.counts().size() == 1 &&
      c10::multiply_integers(mask.sizes().slice(rank)) == spec.counts().front())
    return usable_mask(spec, mask.flatten(rank));
  if (mask.scalar_type() != at::kBool || mask.dim() == 0 ||
      mask.size(-1) != c10::sum_integers(spec.counts()) || mask.is_meta())
    return mask.clone();
  if (is_on_accelerator(mask)) {
    std::vector<Tensor> choices = mask.split_with_sizes(spec.counts(), -1);
    for (Tensor& options : choices) options = options.ge(options.any(-1, /*keepdim=*/true));
    return choices.size() == 1 ? choices.front() : aten::cat(choices, -1);
  }
  Tensor copy =
      leaf::clone(leaf::Router(), mask.is_cpu() ? mask.contiguous() : mask.cpu().contiguous());
  bool* options = copy.mutable_data_ptr<bool>();
  for (const bool* end = options + copy.numel(); options != end;) {
    for (const int64_t count : spec.counts()) {
      if (std::count(options, options + count, true) == 0) std::fill_n(options, count, true);
      options += count;
    }
  }
  return copy;
}

void give_mask(DiscreteSpec& spec, const Tensor& mask) {
  if (!spec.overrides(SpecMethod::UpdateMask)) return spec.update_mask(mask);
  spec_host.call(spec, SpecMethod::UpdateMask, mask, {});
}

void take_mask(const Ref<Spec>& spec, const TensorDict& data, const Path& key) {
  if (auto* choices = dynamic_cast<DiscreteSpec*>(spec.get()))
    return give_mask(*choices, usable_mask(*choices, data.tensor(key, "action mask")));
  const StackedSpec* stacked = as_stacked(spec);
  if (stacked == nullptr) return;
  // Its members have unlike options, so each has a mask of its own in a row of the data.
  const size_t depth = stacked->dim() < data.dim() ? 0 : 1;
  if (depth >= key.size()) return;
  const std::vector<TensorDict> rows =
      unbind(depth == 0 ? data : data.child(key.front()), static_cast<int64_t>(stacked->dim()));
  for (size_t at = 0; at < std::min(rows.size(), stacked->members().size()); ++at)
    take_mask(stacked->members()[at], rows[at], Path(PathRef(key).slice(depth)));
}

void check_dtypes(const StepPlan& plan, const TensorDict& next) {
  for (const Role role : {Role::Observation, Role::Reward, Role::Done}) {
    for (const auto& [key, spec] : plan.leaves_of(role)) {
      if (spec->is_dynamic()) continue;
      const Value value = next.at(key, "step");
      if (value.is_tensor() && value.tensor().scalar_type() != spec->dtype()) {
        fail(ErrorKind::Type, "step: entry ", key, " is ", dtype_name(value.tensor().scalar_type()),
             ", but its spec is\n", spec->repr());
      }
    }
  }
}

/// Whether `specs` has `key`, or a leaf that describes a container above it.
bool covers(const Composite& specs, PathRef key) {
  for (size_t depth = 1; depth <= key.size(); ++depth) {
    const Ref<Spec>* spec = specs.find(key.slice(0, depth));
    if (spec == nullptr) return false;
    if (as_composite(*spec) == nullptr) break;
  }
  return true;
}

}  // namespace

c10::DimVector Env::lead_of(const char* op, const TensorDict& input) const {
  const c10::IntArrayRef batch = specs_.batch_size();
  if (!input.defined() || concrete(input.batch_size()) == batch) return {};
  if (!batch.empty() || batch_locked()) {
    fail(ErrorKind::Runtime, op, ": the tensordict has batch size ", ShapeRef(input.batch_size()),
         ", but the environment's is ", batch);
  }
  return pinned(input.batch_size());
}

TensorDict Env::accept(const char* op, TensorDict output, const TensorDict& input) const {
  if (output.is(input))
    fail(ErrorKind::Runtime, op, ": the environment must return a new tensordict, not its input");
  if (isolations_ > 0 && !returns_fresh_tensors()) {
    output = snapshot(output);
  } else if (output->locked()) {
    output = copy(output);
  }
  const size_t rank = input.defined() ? input.dim() : specs_.batch_size().size();
  if (output.dim() < rank)
    set_batch_size(output, input.defined() ? input.batch_size() : to_shape(specs_.batch_size()));
  return to(output, {.device = specs_.device()});
}

TensorDict Env::isolated(TensorDict output) const {
  return isolations_ > 0 ? snapshot(output) : std::move(output);
}

void Env::take_masks(const TensorDict& data) {
  for (const ActionMasking& masking : std::vector(specs_.maskings)) {
    const Ref<Spec>* spec = specs_.full(Role::Action)->find(masking.action);
    if (spec == nullptr || !data.contains(masking.mask)) continue;
    if (data.dim() == specs_.batch_size().size()) {
      take_mask(Ref<Spec>(*spec), data, masking.mask);
    } else if (auto* choices = dynamic_cast<DiscreteSpec*>(spec->get())) {
      // The spec has no room for the masks of a batch that the environment does not know.
      give_mask(*choices, {});
    }
  }
}

TensorDict Env::first_of(const TensorDict& input, const ResetOptions& options) {
  refresh_specs(specs_);
  return complete_reset(on_reset(input, options), input);
}

TensorDict Env::complete_reset(TensorDict output, const TensorDict& input) {
  const auto plan = specs_.plan();
  TensorDict fresh = accept("reset", std::move(output), input);
  complete_done(*plan, lead_of("reset", fresh), fresh);
  take_masks(fresh);
  return fresh;
}

TensorDict Env::reset(const TensorDict& input, const ResetOptions& options) {
  const auto plan = specs().plan();
  lead_of("reset", input);
  TensorDict fresh = Env::first_of(input.defined() && options.select_reset_only
                                       ? select(input, plan->reset_keys, IfMissing::Skip)
                                       : input,
                                   options);
  return after_reset(input, std::move(fresh));
}

TensorDict Env::after_reset(const TensorDict& input, TensorDict fresh) {
  if (!checks.allow_done_after_reset) check_not_done(*specs_.plan(), input, fresh);
  return input.defined() ? merge_first(input, fresh) : std::move(fresh);
}

TensorDict Env::merge_first(const TensorDict& input, const TensorDict& fresh) {
  TensorDict merged = able_to_hold(input, fresh);
  merge_reset(*specs_.plan(), merged, fresh);
  take_masks(merged);
  return merged;
}

TensorDict Env::next_of(const TensorDict& input) {
  refresh_specs(specs_);
  lead_of("step", input);
  return complete_step(on_step(input), input);
}

TensorDict Env::complete_step(TensorDict output, const TensorDict& input) {
  const bool is_complete = has_passed_through() && !checks.run_type_checks;
  if (is_complete && isolations_ == 0) return output;
  TensorDict next = accept("step", std::move(output), input);
  if (is_complete) return next;
  const auto plan = specs_.plan();
  const c10::DimVector lead = lead_of("step", input);
  for (const SpecItem& reward : plan->leaves_of(Role::Reward)) {
    if (specs_.requires_rewards() || next.contains(reward.path))
      fit_to_spec("step", next, reward, lead);
  }
  complete_done(*plan, lead, next);
  if (checks.run_type_checks) check_dtypes(*plan, next);
  take_masks(next);
  return next;
}

TensorDict Env::next_of_some(const StepPlan& plan, const TensorDict& input) {
  const c10::DimVector lead = lead_of("step", input);
  const Tensor rows = stepped_rows(input);
  const bool steps_any = any_set(rows);
  // A batch-locked environment is shown the mask, and decides itself what to skip.
  if (steps_any && batch_locked()) {
    TensorDict next = Env::next_of(input);
    if (!skips_rows()) return next;
    next = blend_rows(rows, next, exclude(input, plan.dropped));
    take_masks(next);
    return next;
  }
  TensorDict skipped = specs_.zeros({Role::Observation, Role::Reward, Role::Done}, lead);
  for (const Role role : {Role::Observation, Role::Done}) {
    const TensorDict kept = select(input, plan.keys_of(role), IfMissing::Skip);
    const auto varies = [](const SpecItem& leaf) { return leaf.spec->is_dynamic(); };
    skipped = std::ranges::any_of(plan.leaves_of(role), varies) ? overlaid(skipped, clone(kept))
                                                                : update_(skipped, kept);
  }
  pop(input, step_keys().step);
  if (steps_any && input.dim() == 0) return Env::next_of(input);
  if (steps_any) assign(skipped, IndexItem(rows), Env::next_of(index(input, IndexItem(rows))));
  return skipped;
}

TensorDict Env::step(const TensorDict& input) {
  const StepKeys& keys = step_keys();
  const auto plan = specs().plan();
  if (input->locked()) fail_frozen("step", *input, keys.next);
  const Value preset = input.get(keys.next);
  TensorDict next = input.contains(keys.step) ? next_of_some(*plan, input) : Env::next_of(input);
  // Entries that a policy put under "next", such as a recurrent state, stay.
  preset_keys_.clear();
  if (preset.is_nested()) {
    for_each_stored(preset.node(), [&](const Trail& trail, const Value&) {
      preset_keys_.push_back(trail.path());
    });
    next = update(able_to_hold(copy(preset.node()), next), next);
  }
  return set(input, keys.next, std::move(next));
}

TensorDict Env::rand_action(const TensorDict& input) {
  refresh_specs(specs_);
  return on_rand_action(input);
}

TensorDict Env::on_rand_action(const TensorDict& input) {
  const c10::DimVector lead = lead_of("rand_action", input);
  const auto plan = specs_.plan();
  const auto& actions = plan->leaves_of(Role::Action);
  if (input.defined() && actions.size() == 1 && actions[0].path.size() == 1 &&
      as_stacked(actions[0].spec) == nullptr && !plan->actions->overrides(SpecMethod::Rand))
    return set(input, actions[0].path, actions[0].spec->rand(lead));
  const TensorDict sample = specs_.full(Role::Action)->rand(lead).node();
  return input.defined() ? update(able_to_hold(input, sample), sample) : sample;
}

TensorDict Env::step_mdp(const TensorDict& transition) {
  const auto plan = specs().plan();
  return lift_next(transition, plan->dropped, [&](const Path& key) {
    const auto lists_it = [&](Role role) { return covers(*specs_.full(role), key); };
    const auto is_in_it = [&](const Path& preset) { return is_under(preset, key); };
    return std::ranges::any_of(kRoles, lists_it) || std::ranges::any_of(preset_keys_, is_in_it);
  });
}

TensorDict Env::maybe_reset(const TensorDict& input) {
  return has_ended(input) ? reset(input, {.select_reset_only = true}) : input;
}

bool Env::has_ended(const TensorDict& input) {
  const auto plan = specs().plan();
  if (!any_done(*plan, input)) return false;
  write_reset_masks(*plan, input);
  return true;
}

std::pair<TensorDict, TensorDict> Env::step_and_maybe_reset(const TensorDict& input) {
  TensorDict transition = step(input);
  TensorDict next = maybe_reset(step_mdp(transition));
  return {std::move(transition), std::move(next)};
}

uint64_t Env::set_seed(uint64_t seed) {
  on_seed(seed);
  return next_seed(seed);
}

TensorDict Env::fake_tensordict() {
  specs().complete();
  return set(specs_.zeros({Role::State, Role::Action, Role::Observation, Role::Done}),
             step_keys().next, specs_.zeros({Role::Observation, Role::Reward, Role::Done}));
}

}  // namespace tensorgrove
