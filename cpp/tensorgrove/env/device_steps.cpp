#include "tensorgrove/env/device_steps.h"

#include "tensorgrove/env/done.h"
#include "tensorgrove/env/snapshot.h"
#include "tensorgrove/leaf/transfers.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

/// Whether a reset of no rows would leave `input` as it is. It would add the entries of `outcome`
/// that are not carried over, and read the mask for those that are not tensors.
bool survives_empty_reset(const StepPlan& plan, const TensorDict& input,
                          const TensorDict& outcome) {
  bool survives = !has_lazy(outcome);
  for_each_stored(outcome, [&](const Trail& trail, const Value& value) {
    const Path key = trail.path();
    survives = survives && value.is_tensor() &&
               (input.contains(key) || std::ranges::count(plan.dropped, key) > 0);
  });
  return survives;
}

}  // namespace

bool DeviceSteps::suits(const TensorDict& input) const {
  return input.defined() && is_on_accelerator(first_tensor(input)) && !options_.callback &&
         options_.when_done != WhenDone::StopAtLast;
}

TensorDict DeviceSteps::step(const TensorDict& input, Sink& sink, bool is_last) {
  const Key& next_key = step_keys().next;
  const auto plan = env_.specs().plan();
  TensorDict transition;
  {
    const Env::Borrowing borrowing(env_);
    transition = env_.step(input);
  }
  const TensorDict outcome = transition.child(next_key, "step");
  leaf::Transfers transfers{leaf::Router()};
  CopiedStep copied{.transition = transition,
                    .copy = snapshot(transfers, transition, options_.storing_device)};
  if (!env_.returns_fresh_tensors()) set(transition, next_key, snapshot(transfers, outcome));
  TensorDict next = is_last ? TensorDict() : env_.step_mdp(transition);

  const bool resets = !is_last && options_.when_done == WhenDone::Reset;
  const bool is_own_reset = resets && env_.has_reset_ended_rows();
  const bool always_resets = is_own_reset && survives_empty_reset(*plan, next, outcome);
  if ((!is_last && !always_resets) || sink.reads_flags())
    copied.flags = snapshot(transfers, ending_flags(*plan, outcome), at::kCPU);
  const TensorDict last_reset = unchecked_.defined()
                                    ? snapshot(transfers, std::exchange(unchecked_, {}), at::kCPU)
                                    : TensorDict();
  transfers.run();

  if (last_reset.defined()) check_not_done(*plan, last_reset, last_reset);
  sink.record_copied(copied);
  if (is_last || !(copied.flags.defined() ? any_done(*plan, copied.flags) : always_resets))
    return next;
  return resets ? reset(*plan, next, is_own_reset) : TensorDict();
}

TensorDict DeviceSteps::reset(const StepPlan& plan, const TensorDict& input, bool is_own_reset) {
  write_reset_masks(plan, input);
  const TensorDict fresh = env_.first_of(select(input, plan.reset_keys, IfMissing::Skip),
                                         {.select_reset_only = true, .is_own_reset = is_own_reset});
  if (!is_own_reset && !env_.checks.allow_done_after_reset)
    unchecked_ = flags_and_masks(plan, input, fresh);
  return env_.merge_first(input, fresh);
}

void DeviceSteps::finish() {
  if (const TensorDict last_reset = std::exchange(unchecked_, {}); last_reset.defined())
    check_not_done(*env_.specs().plan(), last_reset, last_reset);
}

}  // namespace tensorgrove
