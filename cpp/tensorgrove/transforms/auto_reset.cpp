#include "tensorgrove/transforms/auto_reset.h"

#include "tensorgrove/env/done.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/transforms/dtypes.h"

namespace tensorgrove::transforms {
namespace {

constexpr const char* kName = "AutoResetTransform";
/// Where the state keeps the outcome of the step that ended an episode, with its reset masks.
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

/// Whether `request` has reset masks, and they pick only rows whose episodes have `ended`.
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
  explicit AutoReset(AutoResetOptions options) : options_(std::move(options)) {}

  TensorDict step(const Context& context, const TensorDict& /*input*/, TensorDict next) override {
    const auto plan = context.required_parent(kName).specs().plan();
    take_ended();
    // An accelerator does the rest sooner than the host could learn that there is no need.
    if (!is_on_accelerator(first_tensor(next)) && !any_done(*plan, next)) return next;
    write_reset_masks(*plan, next);
    set(options_.state, kEnded, clone(exclude(next, plan->dropped)));
    merge_reset(*plan, next,
                rebuild(select(next, episodic_keys(*plan), IfMissing::Skip),
                        {.op = kName,
                         .tensor = [&](const Tensor& tensor) { return placeholder_for(tensor); },
                         .objects = leaf::copy}));
    return next;
  }

  TensorDict preempt_reset(const Context& context, const TensorDict& input) override {
    const auto plan = context.required_parent(kName).specs().plan();
    const TensorDict ended = take_ended();
    // The base must do the reset if it covers a row that has not reset itself.
    if (!ended.defined() || !input.defined() || !covers(*plan, ended, input)) return {};
    return first_after(context, ended);
  }

  bool holds_own_resets() const override { return true; }

  TensorDict own_reset(const Context& context) override {
    const TensorDict ended = take_ended();
    return ended.defined() ? first_after(context, ended) : ended;
  }

  TensorDict forward(const Context& /*context*/, TensorDict /*data*/) override {
    fail(ErrorKind::Runtime, kName, " works only in an environment");
  }

  void visit(Visitor visitor) const override { options_.state->visit_as_child(visitor); }

 private:
  static TensorDict first_after(const Context& context, const TensorDict& ended) {
    EnvSpecs& specs = context.required_parent(kName).specs();
    return update(copy(exclude(ended, specs.plan()->reset_keys)),
                  specs.full(Role::Done)->zero().node());
  }

  TensorDict take_ended() const {
    return options_.state.contains(kEnded) ? pop(options_.state, kEnded).node() : TensorDict();
  }

  Tensor placeholder_for(const Tensor& tensor) const {
    const std::optional<at::Scalar>& value = tensor.is_floating_point() ? options_.fill_float
                                             : tensor.is_signed()       ? options_.fill_int
                                                                        : options_.fill_bool;
    if (!value) return tensor;
    return filler_for(kName, "the placeholder", *value, tensor).expand(tensor.sizes()).clone();
  }

  AutoResetOptions options_;
};

}  // namespace

TransformPtr auto_reset_transform(AutoResetOptions options) {
  return std::make_shared<AutoReset>(std::move(options));
}

}  // namespace tensorgrove::transforms
