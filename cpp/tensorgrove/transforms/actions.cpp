#include "tensorgrove/transforms/actions.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/env/step_mdp.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/transform.h"
#include "tensorgrove/transforms/dtypes.h"
#include "tensorgrove/transforms/mapping.h"
#include "tensorgrove/transforms/timeline.h"

namespace tensorgrove::transforms {
namespace {

class ActionMask final : public BorrowingTransform {
 public:
  explicit ActionMask(ActionMasking masking) : masking_(std::move(masking)) {}

  /// The environment applies masks after all transforms too, but one of them may drop the entry.
  TensorDict call(const Context& context, TensorDict data) override {
    context.required_parent(kName);
    const Tensor mask = data.tensor(masking_.mask, kName);
    const Ref<Spec> spec =
        find_spec((context.owner != nullptr ? context.owner : context.parent)->specs(),
                  Role::Action, masking_.action);
    if (auto* choices = dynamic_cast<DiscreteSpec*>(spec.get())) choices->update_mask(mask);
    return data;
  }

  TensorDict forward(const Context& /*context*/, TensorDict data) override { return data; }
  TensorDict replay(const Context& /*context*/, TensorDict rollout) override { return rollout; }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    const Ref<Spec> spec = specs.full(Role::Action)->at(masking_.action);
    if (dynamic_cast<const DiscreteSpec*>(spec.get()) == nullptr)
      fail(ErrorKind::Value, kName, ": the action ", masking_.action,
           " must have a spec of choices, such as Categorical or OneHot");
    put_spec(specs, Role::Action, masking_.action, clone(spec));
    specs.maskings.push_back(masking_);
  }

 private:
  static constexpr const char* kName = "ActionMask";

  ActionMasking masking_;
};

/// A transform that steps its parent itself, and so cannot be applied to stored data.
class SteppingTransform : public BorrowingTransform {
 public:
  explicit SteppingTransform(const char* name) : name_(name) {}

  TensorDict replay(const Context& /*context*/, TensorDict /*rollout*/) override {
    fail(ErrorKind::Runtime, name_,
         " takes steps of its own, and so cannot be applied to stored data");
  }

 protected:
  /// The outcome of one more step of `rows`. The other rows have unspecified values.
  static TensorDict advance(Env& parent, const TensorDict& input, const Tensor& rows) {
    if (input.contains(step_keys().step)) pop(input, step_keys().step);
    return parent.next_of(all_set(rows) ? input : set(input, step_keys().step, rows));
  }

  const char* name() const { return name_; }

 private:
  const char* name_;
};

class FrameSkip final : public SteppingTransform {
 public:
  explicit FrameSkip(int64_t count) : SteppingTransform("FrameSkipTransform"), count_(count) {
    if (count < 1) fail(ErrorKind::Value, name(), ": frame_skip must be at least 1, got ", count);
  }

  /// Its further steps may show the input to user code.
  bool retains_tensors() const override { return true; }

  TensorDict forward(const Context& context, TensorDict data) override {
    return replay(context, std::move(data));
  }

  TensorDict step(const Context& context, const TensorDict& input, TensorDict next) override {
    Env& parent = context.required_parent(name());
    const auto plan = parent.specs().plan();
    Tensor running = stepped_rows(input);
    for (const Path& key : plan->dropped) {
      if (const Tensor reward = next.get(key).tensor(); reward.defined())
        set(next, key, summable(reward));
    }
    for (int64_t frame = 1; frame < count_; ++frame) {
      const Tensor unfinished = done_rows(*plan, next).logical_not();
      running = running.defined() ? running.logical_and(unfinished) : unfinished;
      if (!any_set(running)) break;
      if (!parent.returns_fresh_tensors()) next = clone(next);
      const TensorDict later = copy(advance(
          parent, lift_next(set(copy(input), step_keys().next, next), plan->dropped), running));
      for (const Path& key : plan->dropped)
        set(later, key, next.tensor(key, name()).add(summable(later.tensor(key, name()))));
      next = update(next, blend_rows(running, later, next));
    }
    return next;
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    const auto plan = specs.copy().plan();
    for (const Path& key : plan->dropped) {
      if (const Ref<Spec> spec = find_spec(specs, Role::Reward, key))
        put_spec(specs, Role::Reward, key, spec_of_sum(spec));
    }
  }

 private:
  Ref<Spec> spec_of_sum(const Ref<Spec>& reward) const {
    Ref<Spec> spec = mapped_spec(reward, Effect::Monotone, summable);
    auto* box = dynamic_cast<BoxSpec*>(spec.get());
    if (box == nullptr || !box->is_bounded()) return spec;
    const auto times = [&](const Tensor& bound) {
      return bound_cast(bound.to(at::kDouble).mul(count_), bound.scalar_type());
    };
    // The sum has from one to `count_` terms, since the episode may end early.
    box->set_bounds(lesser(box->low(), times(box->low())),
                    greater(box->high(), times(box->high())));
    return spec;
  }

  int64_t count_;
};

class NoopReset final : public SteppingTransform {
 public:
  NoopReset(int64_t count, bool is_random)
      : SteppingTransform("NoopResetEnv"), count_(count), is_random_(is_random) {
    if (count < (is_random ? 1 : 0)) fail(ErrorKind::Value, name(), ": noops cannot be ", count);
  }

  TensorDict reset(const Context& context, const TensorDict& input, TensorDict fresh) override {
    constexpr int64_t kMostTries = 10;
    Env& parent = context.required_parent(name());
    const auto plan = parent.specs().plan();
    const c10::DimVector batch = pinned(fresh.batch_size());
    if (c10::multiply_integers(batch) > 1 && !parent.skips_rows())
      fail(ErrorKind::Value, name(),
           " needs a single environment, or a batch that can step some rows alone");
    Tensor wanted =
        is_random_ ? aten::randint(count_, batch, at::kLong) : aten::full(batch, count_, at::kLong);
    if (const Tensor rows = reset_rows(*plan, input, batch.size()); rows.defined())
      wanted = wanted.mul(rows.cpu());
    std::vector<Path> keys;
    for_each_stored(fresh, [&](const Trail& trail, const Value&) { keys.push_back(trail.path()); });
    Tensor left = wanted;
    Tensor tries = wanted.mul(0);
    while (any_set(left)) {
      const Tensor rows = left.gt(0);
      fresh = clone(fresh);
      const TensorDict next = advance(parent, parent.rand_action(copy(fresh)), rows);
      fresh = update(fresh, blend_rows(rows, select(next, keys, IfMissing::Skip), fresh));
      const Tensor ended = done_rows(*plan, fresh).cpu().logical_and(rows);
      left = wanted.where(ended, left.sub(1).clamp_min(0));
      if (!any_set(ended)) continue;
      tries = tries.add(ended);
      if (any_set(tries.gt(kMostTries)))
        fail(ErrorKind::Runtime, name(), ": the episode ended during its random steps ", kMostTries,
             " times in a row. Ask for fewer.");
      fresh = blend_rows(ended, parent.first_of(masks_for(*plan, fresh, ended)), clone(fresh));
    }
    return fresh;
  }

 private:
  static TensorDict masks_for(const StepPlan& plan, const TensorDict& data, const Tensor& rows) {
    TensorDict masks = empty(data);
    for (const DoneGroup& group : plan.groups) {
      const Tensor flag = data.tensor(group.prefix / group.flags.front().path);
      if (group.outermost)
        set(masks, group.reset_key, unsqueezed_as(rows, flag).expand(flag.sizes()).contiguous());
    }
    return masks;
  }

  int64_t count_;
  bool is_random_;
};

}  // namespace

TransformPtr action_mask(Path action, Path mask) {
  return std::make_shared<ActionMask>(
      ActionMasking{.action = std::move(action), .mask = std::move(mask)});
}

TransformPtr frame_skip_transform(int64_t count) { return std::make_shared<FrameSkip>(count); }

TransformPtr noop_reset_env(int64_t count, bool is_random) {
  return std::make_shared<NoopReset>(count, is_random);
}

}  // namespace tensorgrove::transforms
