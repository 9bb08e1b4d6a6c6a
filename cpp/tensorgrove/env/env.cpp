#include "tensorgrove/env/env.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/env/seed.h"
#include "tensorgrove/env/step_mdp.h"
#include "tensorgrove/ops/admit.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebuild.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {
namespace {

TensorDict snapshot(const TensorDict& td) {
  const leaf::Router router;
  return rebuild(td, {.op = "snapshot",
                      .tensor = [&](const Tensor& tensor) { return leaf::clone(router, tensor); },
                      .objects = leaf::copy});
}

void check_dtypes(const StepPlan& plan, const TensorDict& next) {
  for (const Role role : {Role::Observation, Role::Reward, Role::Done}) {
    for (const auto& [key, spec] : plan.leaves_of(role)) {
      const Value value = next.at(key, "step");
      if (value.is_tensor() && value.tensor().scalar_type() != spec->dtype()) {
        fail(ErrorKind::Type, "step: entry ", key, " is ", dtype_name(value.tensor().scalar_type()),
             ", but its spec is\n", spec->repr());
      }
    }
  }
}

}  // namespace

c10::DimVector Env::lead_of(const char* op, const TensorDict& input) const {
  if (!input.defined() || concrete(input.batch_size()) == c10::IntArrayRef(batch_size())) return {};
  if (!batch_size().empty() || batch_locked()) {
    fail(ErrorKind::Runtime, op, ": the tensordict has batch size ", ShapeRef(input.batch_size()),
         ", but the environment's is ", c10::IntArrayRef(batch_size()));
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
  const size_t rank = input.defined() ? input.dim() : batch_size().size();
  if (output.dim() < rank)
    set_batch_size(output, input.defined() ? input.batch_size() : to_shape(batch_size()));
  return to(output, {.device = specs_.device()});
}

TensorDict Env::reset(const TensorDict& input, const ResetOptions& options) {
  const auto plan = specs_.plan();
  lead_of("reset", input);
  const TensorDict request = input.defined() && options.select_reset_only
                                 ? select(input, plan->reset_keys, IfMissing::Skip)
                                 : input;
  TensorDict fresh = accept("reset", on_reset(request, options), request);
  complete_done(*plan, lead_of("reset", fresh), fresh);
  if (!checks.allow_done_after_reset) check_not_done(*plan, input, fresh);
  if (!input.defined()) return fresh;
  merge_reset(*plan, input, fresh);
  return input;
}

TensorDict Env::next_of(const StepPlan& plan, const TensorDict& input) {
  const c10::DimVector lead = lead_of("step", input);
  TensorDict next = accept("step", on_step(input), input);
  for (const SpecItem& reward : plan.leaves_of(Role::Reward))
    fit_to_spec("step", next, reward, lead);
  complete_done(plan, lead, next);
  if (checks.run_type_checks) check_dtypes(plan, next);
  return next;
}

TensorDict Env::next_of_some(const StepPlan& plan, const TensorDict& input) {
  const Key& mask_key = step_keys().step;
  const c10::DimVector lead = lead_of("step", input);
  const Tensor rows = row_mask(mask_key, input.tensor(mask_key, "step"), input.batch_size());
  const bool steps_any = rows.any().is_nonzero();
  // A batch-locked environment is shown the mask, and decides itself what to skip.
  if (steps_any && batch_locked()) return next_of(plan, input);

  TensorDict skipped = specs_.full(Role::Observation)->zero(lead).node();
  update(skipped, specs_.full(Role::Reward)->zero(lead).node());
  update(skipped, specs_.full(Role::Done)->zero(lead).node());
  for (const Role role : {Role::Observation, Role::Done})
    update_(skipped, select(input, plan.keys_of(role), IfMissing::Skip));
  pop(input, mask_key);
  if (steps_any && input.dim() == 0) return next_of(plan, input);
  if (steps_any) assign(skipped, IndexItem(rows), next_of(plan, index(input, IndexItem(rows))));
  return skipped;
}

TensorDict Env::step(const TensorDict& input) {
  const StepKeys& keys = step_keys();
  const auto plan = specs_.plan();
  if (input->locked()) fail_frozen("step", *input, keys.next);
  const Value* found = input->entries().find(keys.next);
  const Value preset = found != nullptr ? *found : Value();
  TensorDict next = input->entries().find(keys.step) != nullptr ? next_of_some(*plan, input)
                                                                : next_of(*plan, input);
  // Entries that a policy put under "next", such as a recurrent state, stay.
  if (preset.is_nested()) next = update(copy(preset.node()), next);
  return set(input, keys.next, std::move(next));
}

TensorDict Env::rand_action(const TensorDict& input) {
  const c10::DimVector lead = lead_of("rand_action", input);
  const auto plan = specs_.plan();
  if (const auto& actions = plan->leaves_of(Role::Action);
      input.defined() && actions.size() == 1 && actions[0].path.size() == 1) {
    return set(input, actions[0].path, actions[0].spec->rand(lead));
  }
  const TensorDict sample = specs_.full(Role::Action)->rand(lead).node();
  return input.defined() ? update(input, sample) : sample;
}

TensorDict Env::step_mdp(const TensorDict& transition) {
  return lift_next(transition, specs_.plan()->keys_of(Role::Reward));
}

TensorDict Env::maybe_reset(const TensorDict& input) {
  const auto plan = specs_.plan();
  if (!any_done(*plan, input)) return input;
  write_reset_masks(*plan, input);
  return reset(input, {.select_reset_only = true});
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
  specs_.complete();
  const auto zeros = [&](std::initializer_list<Role> roles) {
    TensorDict td = make_node({.batch = to_shape(batch_size()), .device = specs_.device()});
    for (const Role role : roles) update(td, specs_.full(role)->zero().node());
    return td;
  };
  return set(zeros({Role::State, Role::Action, Role::Observation, Role::Done}), step_keys().next,
             zeros({Role::Observation, Role::Reward, Role::Done}));
}

}  // namespace tensorgrove
