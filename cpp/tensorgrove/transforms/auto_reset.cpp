#include "tensorgrove/transforms/auto_reset.h"

#include "tensorgrove/env/done.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/transforms/dtypes.h"

namespace tensorgrove::transforms {
namespace {

constexpr const char* kName = "AutoResetTransform";
/// The key in the state of the step that ended an episode, with its reset masks.
constexpr const char* kEnded = "ended";

/// The observations that belong to an episode: those beside or below its flags.
std::vector<Path> episodic_keys(const StepPlan& plan) {
  std::vector<Path> keys = plan.keys_of(Role::Observation);
  std::erase_if(keys, [&](const Path& key) {
    return std::ranges::none_of(
        plan.groups, [&](const DoneGroup& group) { return is_under(key, group.prefix); });
  });
  return keys;
}

/// Whether `request` has masks, and they pick only rows that those of `ended` do.
bool covers(const StepPlan& plan, const TensorDict& ended, const TensorDict& request) {
  bool has_mask = false;
  for (const DoneGroup& group : plan.groups) {
    const Path& key = group.reset_key;
    if (!group.outermost || !request.contains(key)) continue;
    has_mask = true;
    const Shape batch = (group.prefix.empty() ? ended : ended.child(group.prefix)).batch_size();
    const Tensor running = row_mask(key, ended.tensor(key, kName), batch).logical_not();
    if (any_set(row_mask(key, request.tensor(key, kName), batch).logical_and(running)))
      return false;
  }
  return has_mask;
}

class AutoReset final : public BorrowingTransform {
 public:
  AutoReset(Placeholders placeholders, TensorDict state)
      : placeholders_(std::move(placeholders)), state_(std::move(state)) {}

  TensorDict step(const Place& place, const TensorDict& /*input*/, TensorDict next) override {
    const auto plan = place.required_parent(kName).specs().plan();
    take_ended();
    if (!any_done(*plan, next)) return next;
    write_reset_masks(*plan, next);
    set(state_, kEnded, clone(exclude(next, plan->dropped)));
    merge_reset(*plan, next,
                rebuild(select(next, episodic_keys(*plan), IfMissing::Skip),
                        {.op = kName,
                         .tensor = [&](const Tensor& tensor) { return placeholder_for(tensor); },
                         .objects = leaf::copy}));
    return next;
  }

  TensorDict preempt_reset(const Place& place, const TensorDict& input) override {
    const auto plan = place.required_parent(kName).specs().plan();
    const TensorDict ended = take_ended();
    // A row that has not reset itself needs the base.
    if (!ended.defined() || !input.defined() || !covers(*plan, ended, input)) return {};
    const EnvSpecs& specs = place.parent->specs();
    return update(copy(exclude(ended, plan->reset_keys)), specs.full(Role::Done)->zero().node());
  }

  TensorDict forward(const Place& /*place*/, TensorDict /*data*/) override {
    fail(ErrorKind::Runtime, kName, " works only in an environment");
  }

  void visit(Visitor visitor) const override { state_->visit_as_child(visitor); }

 private:
  TensorDict take_ended() const {
    return state_.contains(kEnded) ? pop(state_, kEnded).node() : TensorDict();
  }

  Tensor placeholder_for(const Tensor& tensor) const {
    const std::optional<at::Scalar>& value = tensor.is_floating_point() ? placeholders_.real
                                             : tensor.is_signed() ? placeholders_.signed_integer
                                                                  : placeholders_.other;
    if (!value) return tensor;
    return filler_for(kName, "the placeholder", *value, tensor).expand(tensor.sizes()).clone();
  }

  Placeholders placeholders_;
  TensorDict state_;
};

}  // namespace

TransformPtr auto_reset(Placeholders placeholders, TensorDict state) {
  return std::make_shared<AutoReset>(std::move(placeholders), std::move(state));
}

}  // namespace tensorgrove::transforms
