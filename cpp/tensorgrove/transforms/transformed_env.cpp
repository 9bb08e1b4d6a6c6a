#include "tensorgrove/transforms/transformed_env.h"

#include "tensorgrove/env/rows.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {
namespace {

/// `td`, or new containers if someone else may hold its own.
TensorDict owned(TensorDict td) {
  const auto is_nested = [](const Value& value) { return value.is_nested(); };
  const bool is_private =
      td->unique() && !td->is_lazy() && std::ranges::none_of(td->entries().values(), is_nested);
  return is_private ? std::move(td) : copy(td);
}

/// The outcome of a step that is not taken: what `input` has of the outputs, and else zeros.
TensorDict unchanged(EnvSpecs& specs, const TensorDict& input) {
  const auto plan = specs.plan();
  const c10::DimVector lead =
      specs.batch_size().empty() ? pinned(input.batch_size()) : c10::DimVector();
  const TensorDict outcome = specs.zeros({Role::Observation, Role::Reward, Role::Done}, lead);
  for (const Role role : {Role::Observation, Role::Reward, Role::Done})
    update(outcome, clone(select(input, plan->keys_of(role), IfMissing::Skip)));
  return outcome;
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
}

void TransformedEnv::close() {
  Env::close();
  base().close();
}

void TransformedEnv::visit(Visitor visitor) const {
  Env::visit(visitor);
  if (base_) base_->visit_as_child(visitor);
}

Place TransformedEnv::place_of(const Stage& stage) {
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
}

void TransformedEnv::derive_specs(EnvSpecs& specs) {
  checks.allow_done_after_reset = base_->checks.allow_done_after_reset;
  EnvSpecs derived = base_->specs().copy();
  specs.assign(derived.copy());
  std::vector<Stage> stages;
  for (TransformPtr& transform : list_transforms()) {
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
    stage.transform->transform_specs(place_of(stage), derived);
    stages.push_back(std::move(stage));
  }
  is_native_ = std::ranges::none_of(
      stages, [](const Stage& stage) { return stage.transform->is_foreign(); });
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
        (*pipeline)[at].transform->before_reset(place_of((*pipeline)[at]), std::move(request));
  TensorDict fresh;
  if (!pipeline->empty())
    fresh = pipeline->front().transform->preempt_reset(place_of(pipeline->front()), request);
  if (!fresh.defined()) fresh = owned(base().first_of(request, options));
  if (!request.defined()) request = empty(fresh);
  for (const Stage& stage : *pipeline)
    fresh = stage.transform->reset(place_of(stage), request, std::move(fresh));
  return fresh;
}

TensorDict TransformedEnv::on_step(const TensorDict& input) {
  specs();
  const Pipeline pipeline = pipeline_;
  // What each stage's parent takes.
  c10::SmallVector<TensorDict, 8> inputs(pipeline->size());
  TensorDict innermost = is_native_ ? input : copy(input);
  for (size_t at = pipeline->size(); at-- > 0;) {
    const Stage& stage = (*pipeline)[at];
    if (stage.transform->inverts())
      innermost = stage.transform->invert(place_of(stage), copy(innermost));
    inputs[at] = innermost;
  }
  // A transform may ask for rows to be skipped, as a policy can.
  const Tensor rows = is_native_ ? Tensor() : stepped_rows(innermost);
  if (rows.defined() && !any_set(rows)) return unchanged(specs(), innermost);
  const bool skips_here = rows.defined() && !base().batch_locked();
  TensorDict next = skips_here ? base().step(copy(innermost)).child(step_keys().next)
                               : owned(base().next_of(innermost));
  // Transforms see what the policy put under "next", so that a primer does not replace it.
  if (const Value preset = input.get(step_keys().next); preset.is_nested())
    next = update(able_to_hold(copy(preset.node()), next), next);
  for (size_t at = 0; at < pipeline->size(); ++at) {
    const Stage& stage = (*pipeline)[at];
    next = stage.transform->step(
        place_of(stage), stage.transform->is_foreign() ? innermost : inputs[at], std::move(next));
  }
  return skips_here ? blend_rows(rows, next, unchanged(specs(), innermost)) : next;
}

TensorDict TransformedEnv::on_rand_action(const TensorDict& input) {
  // The base may know which actions are allowed.
  return has_base_actions_ ? base().rand_action(input) : Env::on_rand_action(input);
}

}  // namespace tensorgrove
