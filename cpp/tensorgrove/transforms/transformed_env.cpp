#include "tensorgrove/transforms/transformed_env.h"

#include <ranges>

#include "tensorgrove/env/done.h"
#include "tensorgrove/env/step_mdp.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/transforms/image_mapping.h"

namespace tensorgrove {
namespace {

/// `td`, or new containers if someone else may hold its own.
TensorDict owned(TensorDict td) {
  const auto is_nested = [](const Value& value) { return value.is_nested(); };
  const bool is_private =
      td->unique() && td->has_entries() && std::ranges::none_of(td->entries().values(), is_nested);
  return is_private ? std::move(td) : copy(td);
}

/// The outcome of a step that is not taken: what `input` has of the outputs, and else zeros.
TensorDict unchanged(EnvSpecs& specs, const TensorDict& input) {
  const auto plan = specs.plan();
  const c10::DimVector lead =
      specs.batch_size().empty() ? pinned(input.batch_size()) : c10::DimVector();
  TensorDict outcome = specs.zeros({Role::Observation, Role::Reward, Role::Done}, lead);
  const auto varies = [](const SpecItem& leaf) { return leaf.spec->is_dynamic(); };
  for (const Role role : kOutputRoles) {
    const TensorDict kept = clone(select(input, plan->keys_of(role), IfMissing::Skip));
    outcome = std::ranges::any_of(plan->leaves_of(role), varies) ? overlaid(outcome, kept)
                                                                 : update(outcome, kept);
  }
  return outcome;
}

/// Gives the actions that `derived` masks the masks that they have in `old`, so that a change of
/// the transforms between two steps allows no forbidden action.
void keep_masks(const EnvSpecs& old, const EnvSpecs& derived, size_t first) {
  for (const ActionMasking& masking : derived.maskings | std::views::drop(first)) {
    const Ref<Spec> before = find_spec(old, Role::Action, masking.action);
    const Ref<Spec> after = find_spec(derived, Role::Action, masking.action);
    const auto* from = dynamic_cast<const DiscreteSpec*>(before.get());
    auto* to = dynamic_cast<DiscreteSpec*>(after.get());
    if (from != nullptr && to != nullptr && from->mask().defined() && from->form() == to->form() &&
        from->shape() == to->shape() && std::ranges::equal(from->counts(), to->counts()))
      to->update_mask(from->mask());
  }
}

std::vector<Path> state_keys_of(const EnvSpecs& specs) {
  std::vector<Path> keys;
  for (const SpecItem& leaf : specs.full(Role::State)->leaves()) keys.push_back(leaf.path);
  return keys;
}

/// `seen`, with those of `keys` that an inverse has dropped from `input` put back.
TensorDict with_state(TensorDict seen, const TensorDict& input, c10::ArrayRef<Path> keys) {
  if (seen.is(input)) return seen;
  for (const Path& key : keys) {
    if (!seen.contains(key) && input.contains(key)) seen = set(copy(seen), key, input.at(key));
  }
  return seen;
}

}  // namespace

Env& TransformedEnv::base() const {
  if (owner_ != nullptr) return owner_->base();
  if (!base_) fail(ErrorKind::Runtime, "the environment has no base: its __init__ has not run");
  return *base_;
}

void TransformedEnv::set_base(Ref<Env> base) {
  if (base_) fail(ErrorKind::Runtime, "the base of a TransformedEnv cannot be replaced");
  // Throws if it has no base of its own yet, so that no chain can close on itself.
  if (const auto* inner = dynamic_cast<const TransformedEnv*>(base.get())) inner->base();
  base_ = std::move(base);
  if (auto* inner = dynamic_cast<TransformedEnv*>(base_.get())) inner->mark_wrapped();
}

void TransformedEnv::close() {
  Env::close();
  base().close();
}

void TransformedEnv::visit(Visitor visitor) const {
  Env::visit(visitor);
  if (base_) base_->visit_as_child(visitor);
  if (shown_.defined()) shown_->visit_as_child(visitor);
}

TensorDict TransformedEnv::with_preset(const TensorDict& input, TensorDict next) {
  const Value preset = input.get(step_keys().next);
  if (!preset.is_nested()) return next;
  return update(able_to_hold(copy(preset.node()), next), next);
}

Context TransformedEnv::context_of(const Stage& stage) {
  return {.parent = stage.parent ? stage.parent.get() : &base(),
          .owner = this,
          .is_tolerant = stage.transform->is_tolerant};
}

void TransformedEnv::refresh_specs(EnvSpecs& specs) {
  if (!base_ || (!is_stale_ && base_->specs().version() == base_version_)) return;
  base_->specs().complete();
  // First, since a transform may ask this environment for its specs.
  base_version_ = base_->specs().version();
  is_stale_ = false;
  try {
    derive_specs(specs);
  } catch (...) {
    is_stale_ = true;
    throw;
  }
  // A transform may also settle its own keys meanwhile, which is no reason to start again.
  is_stale_ = false;
  on_derived();
}

void TransformedEnv::derive_specs(EnvSpecs& specs) {
  checks.allow_done_after_reset = base_->checks.allow_done_after_reset;
  EnvSpecs derived = base_->specs().copy();
  const EnvSpecs old = specs.copy();
  specs.assign(derived.copy());
  std::vector<Stage> stages;
  for (TransformPtr& transform : transforms::fuse_images(list_transforms())) {
    Stage stage{.transform = std::move(transform)};
    if (!stages.empty()) {
      const auto parent = Ref<TransformedEnv>::adopt(new TransformedEnv());
      parent->owner_ = this;
      parent->pipeline_ = std::make_shared<std::vector<Stage>>(stages);
      parent->is_native_ = false;
      parent->checks = checks;
      parent->specs().assign(derived.copy());
      stage.parent = parent;
    }
    const std::vector<Path> earlier = state_keys_of(derived);
    stage.transform->transform_specs(context_of(stage), derived);
    stage.state_keys = state_keys_of(derived);
    std::erase_if(stage.state_keys,
                  [&](const Path& key) { return std::ranges::count(earlier, key) > 0; });
    stages.push_back(std::move(stage));
  }
  keep_masks(old, derived, base_->specs().maskings.size());
  is_native_ = std::ranges::none_of(
      stages, [](const Stage& stage) { return stage.transform->is_foreign(); });
  retains_tensors_ = std::ranges::any_of(
      stages, [](const Stage& stage) { return stage.transform->retains_tensors(); });
  has_base_actions_ = derived.maskings == base_->specs().maskings &&
                      derived.full(Role::Action)->equals(*base_->specs().full(Role::Action));
  pipeline_ = std::make_shared<std::vector<Stage>>(std::move(stages));
  specs.assign(derived);
}

TensorDict TransformedEnv::on_reset(const TensorDict& input, const ResetOptions& options) {
  const auto plan = specs().plan();
  const Pipeline pipeline = pipeline_;
  TensorDict request;
  if (input.defined()) {
    std::vector<Path> keys = plan->keys_of(Role::State);
    keys.insert(keys.end(), plan->reset_keys.begin(), plan->reset_keys.end());
    request = copy(select(input, keys, IfMissing::Skip));
  }
  for (size_t at = pipeline->size(); at-- > 0;)
    request =
        (*pipeline)[at].transform->before_reset(context_of((*pipeline)[at]), std::move(request));
  TensorDict fresh;
  if (!pipeline->empty()) {
    const Stage& first = pipeline->front();
    fresh = options.is_own_reset ? first.transform->own_reset(context_of(first))
                                 : first.transform->preempt_reset(context_of(first), request);
  }
  if (!fresh.defined()) fresh = owned(base().first_of(request, options));
  if (!request.defined()) request = empty(fresh);
  for (const Stage& stage : *pipeline)
    fresh = stage.transform->reset(context_of(stage), request, std::move(fresh));
  if (is_wrapped_ && !is_native_)
    remember(fresh, reset_rows(*plan, input, input.defined() ? input.dim() : 0));
  return fresh;
}

void TransformedEnv::remember(const TensorDict& output, const Tensor& rows) {
  const bool is_partial = rows.defined() && !all_set(rows);
  if (!batch_locked() || (is_partial && !shown_.defined())) return;
  const auto plan = specs().plan();
  // The state is the input's to say.
  const TensorDict observations =
      copy(exclude(select(output, plan->keys_of(Role::Observation), IfMissing::Skip),
                   plan->keys_of(Role::State)));
  shown_ = is_partial ? blend_rows(rows, observations, shown_) : observations;
}

TensorDict TransformedEnv::on_step(const TensorDict& input) {
  TensorDict next = outcome_of(input);
  if (is_wrapped_ && !is_native_) remember(next, {});
  return next;
}

c10::SmallVector<TensorDict, 8> TransformedEnv::inputs_of(const std::vector<Stage>& stages,
                                                          TensorDict input) {
  c10::SmallVector<TensorDict, 8> inputs(stages.size());
  for (size_t at = stages.size(); at-- > 0;) {
    Transform& transform = *stages[at].transform;
    if (transform.inverts())
      input = transform.invert(context_of(stages[at]),
                               transform.inverts_in_place() ? input : copy(input));
    inputs[at] = input;
  }
  return inputs;
}

TensorDict TransformedEnv::outcome_of(const TensorDict& input) {
  specs();
  if (pipeline_->empty()) return base().next_of(input);
  has_reset_ended_rows_ = false;
  const Pipeline pipeline = pipeline_;
  const auto inputs = inputs_of(*pipeline, input);
  const TensorDict& innermost = inputs.front();
  // A transform may ask for rows to be skipped, as a policy can.
  const Tensor rows = is_native_ ? Tensor() : stepped_rows(innermost);
  if (rows.defined() && (!any_set(rows) || !base().batch_locked() || base().skips_rows()))
    return step_rows(*pipeline, input, inputs, rows);
  TensorDict next = owned(base().next_of(innermost));
  if (!is_native_) next = with_preset(innermost, std::move(next));
  // Only an accelerator gains by it. The rows are the base's as long as the flags are.
  const bool may_have_reset = passes_own_resets(*pipeline) && is_on_accelerator(first_tensor(next));
  const std::vector<Tensor> flags = may_have_reset
                                        ? tensors_of(ending_flags(*base().specs().plan(), next))
                                        : std::vector<Tensor>();
  next = pass_outcome(*pipeline, input, inputs, 0, pipeline->size(),
                      with_preset(input, std::move(next)));
  has_reset_ended_rows_ =
      may_have_reset &&
      std::ranges::equal(flags, tensors_of(ending_flags(*specs().plan(), next)), &Tensor::is_same);
  return next;
}

bool TransformedEnv::passes_own_resets(const std::vector<Stage>& stages) const {
  const bool is_first_holder = stages.front().transform->holds_own_resets();
  return (is_first_holder || base().has_reset_ended_rows()) &&
         std::all_of(stages.begin() + (is_first_holder ? 1 : 0), stages.end(),
                     [](const Stage& stage) {
                       return stage.transform->purity() == Transform::Purity::StepsAndResets;
                     });
}

TensorDict TransformedEnv::pass_outcome(const std::vector<Stage>& stages, const TensorDict& input,
                                        c10::ArrayRef<TensorDict> inputs, size_t first, size_t last,
                                        TensorDict next) {
  for (size_t at = first; at < last; ++at) {
    const Stage& stage = stages[at];
    const TensorDict& seen = inputs[stage.transform->is_foreign() ? 0 : at];
    next = stage.transform->step(context_of(stage), with_state(seen, input, stage.state_keys),
                                 std::move(next));
  }
  return next;
}

TensorDict TransformedEnv::step_rows(const std::vector<Stage>& stages, const TensorDict& input,
                                     c10::ArrayRef<TensorDict> given, const Tensor& rows) {
  const auto plan = specs().plan();
  const TensorDict& innermost = given.front();
  // A stage that takes steps of its own holds back the rows that these have ended. To the stages
  // from that one on, they have been stepped. All other rows that are held back stand still.
  size_t stepper = given.size();
  const Tensor held = done_rows(*plan, input).logical_or(rows).logical_not();
  for (size_t at = 0; at < given.size(); ++at) {
    if (any_set(done_rows(*plan, given[at]).logical_and(held))) stepper = at;
  }
  const bool has_stepper = stepper < given.size();
  TensorDict last = has_stepper ? given[stepper] : exclude(input, plan->dropped);
  if (!has_stepper && shown_.defined()) last = overlaid(last, shown_);
  if (!any_set(rows)) return unchanged(specs(), last);

  std::vector<TensorDict> inputs = given.vec();
  for (size_t at = 0; at < stepper; ++at)
    inputs[at] = set(copy(inputs[at]), step_keys().step, rows);
  TensorDict next = base().batch_locked() ? owned(base().next_of(innermost))
                                          : base().step(copy(innermost)).child(step_keys().next);
  next = pass_outcome(stages, input, inputs, 0, stepper,
                      with_preset(input, with_preset(innermost, std::move(next))));
  if (!has_stepper) return blend_rows(rows, next, unchanged(specs(), last));
  if (base().batch_locked()) {
    return pass_outcome(stages, input, inputs, stepper, stages.size(),
                        blend_rows(rows, next, exclude(last, plan->dropped)));
  }
  // With a free batch size that stage has gone on with the running rows alone. It expects only
  // those, and has left the outcome of the others in its inverse's result.
  const IndexItem running(rows);
  const Stage& stage = stages[stepper];
  const TensorDict part = stage.transform->step(
      context_of(stage), index(exclude(innermost, Path(step_keys().step)), running),
      index(next, running));
  const TensorDict whole = make_node({.batch = next.batch_size(), .device = next->header.device});
  assign(whole, running, part);
  return pass_outcome(stages, input, inputs, stepper + 1, stages.size(),
                      blend_rows(rows, whole, last));
}

TensorDict TransformedEnv::on_rand_action(const TensorDict& input) {
  // The base may know which actions are allowed.
  return has_base_actions_ ? base().rand_action(input) : Env::on_rand_action(input);
}

bool TransformedEnv::has_dynamics() {
  specs();
  return base_ && !retains_tensors_ && base_->offers_dynamics();
}

}  // namespace tensorgrove
