#include "tensorgrove/env/stepper.h"

#include <algorithm>

#include "tensorgrove/env/device_steps.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/env/fast_loop.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/nn/key_routing.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {

Stepper::Stepper(Env& env, RolloutOptions options) : env_(env), options_(std::move(options)) {
  if (!options_.policy || !options_.capture_policy) return;
  const auto choose = [policy = options_.policy](c10::ArrayRef<Value> arguments) {
    const TensorDict& input = arguments.front().node();
    const TensorDict chosen = policy(input);
    return !chosen.defined() || chosen.is(input) ? input : update(input, chosen);
  };
  recordings_ = std::make_shared<BufferedCall>(
      choose, options_.inspector ? options_.inspector : std::make_shared<capture::Inspector>());
}

Stepper::~Stepper() = default;

void Stepper::set_input(TensorDict input) {
  has_started_ = true;
  input_ = std::move(input);
}

void Stepper::visit(Visitor visitor) const {
  if (recordings_) recordings_->visit(visitor);
}

int64_t Stepper::run(int64_t steps, Sink& sink, Ending ending) {
  using Stage = Resumption::Stage;
  if (options_.policy && options_.next_action)
    fail(ErrorKind::Value, "rollout: pass a policy or actions, not both");
  if (steps_until_retry_ <= 0) {
    captured_ = recordings_.get();
    if (options_.policy)
      env_.why_not_captured = captured_ ? "" : "the option capture_policy is not set";
  }
  steps_until_retry_ -= std::min(steps, steps_until_retry_);
  const Env::Isolation isolation(env_);
  // Taken out, so that the stepper is over if anything throws.
  Resumption now{std::exchange(has_started_, true) ? std::exchange(input_, {}) : first_input()};
  int64_t taken = 0;
  const bool pauses = ending == Ending::Pause;
  const auto run_fast = [&](std::unique_ptr<FastLoop> loop) {
    now = loop->run(steps - taken, sink, pauses);
    taken += now.recorded;
    review_capture();
    if (pauses) loop_ = std::move(loop);
  };
  if (std::unique_ptr<FastLoop> loop = std::move(loop_);
      loop && steps > 0 && now.data.defined() && loop->resume(now.data, captured_))
    run_fast(std::move(loop));
  DeviceSteps device_steps(env_, options_);
  const bool is_on_device = taken < steps && device_steps.suits(now.data);
  while (taken < steps && now.data.defined()) {
    check_interrupt();
    if (now.stage == Stage::BeforeAction && !choose_action(now.data)) {
      now = {};
      break;
    }
    const bool is_first = taken == 0 && now.stage == Stage::BeforeAction;
    const Value preset = is_first ? now.data.get(step_keys().next) : Value();
    const bool is_last = ++taken == steps && !pauses;
    if (is_on_device && now.stage != Stage::BeforeRecord && env_.has_plain_loop()) {
      now = {device_steps.step(now.data, sink, is_last)};
      continue;
    }
    TensorDict transition = now.data;
    TensorDict input;
    if (now.stage != Stage::BeforeRecord && options_.when_done == WhenDone::Reset && !is_last) {
      // One call, since a subclass may override it.
      std::tie(transition, input) = env_.step_and_maybe_reset(now.data);
      if (options_.callback) options_.callback(transition);
      record(sink, transition);
    } else {
      if (now.stage != Stage::BeforeRecord) transition = env_.step(now.data);
      record(sink, transition);
      if (!is_last) input = input_after(transition);
    }
    now = {input};
    // The first step has checked the environment and the policy, and shown the layout.
    const Value outcome = is_first && input.defined() ? transition.get(step_keys().next) : Value();
    if (!outcome.is_nested()) continue;
    const FirstStep first{.preset = preset.node(), .outcome = outcome.node(), .next_input = input};
    if (auto loop = FastLoop::make(env_, options_, captured_, first)) run_fast(std::move(loop));
  }
  device_steps.finish();
  if (pauses) input_ = now.data;
  return taken;
}

TensorDict Stepper::first_input() {
  // A start taken from an earlier step's "next" has its reward, which no later input will have.
  const auto without_rewards = [&](const TensorDict& input) {
    const auto plan = env_.specs().plan();
    return std::ranges::any_of(plan->dropped, [&](const Path& key) { return input.contains(key); })
               ? exclude(input, plan->dropped)
               : input;
  };
  if (options_.auto_reset) return without_rewards(env_.reset(options_.start, options_.reset));
  if (!options_.start.defined())
    fail(ErrorKind::Runtime, "rollout: without auto_reset, a tensordict to start from is needed");
  return env_.maybe_reset(without_rewards(options_.start));
}

bool Stepper::choose_action(const TensorDict& input) {
  if (options_.next_action) return replay_action(input);
  TensorDict chosen;
  if (!options_.policy) {
    chosen = env_.rand_action(input);
  } else {
    const TensorDict shown = to(input, {.device = options_.policy_device, .non_blocking = true});
    chosen = call_policy(shown);
    if (!chosen.defined()) chosen = shown;
  }
  if (!chosen.is(input)) update(input, chosen);
  return true;
}

void Stepper::review_capture() {
  if (captured_) env_.replayed_steps += std::exchange(captured_->replays, 0);
  if (!captured_ || captured_->refusal().empty()) return;
  env_.why_not_captured = captured_->refusal();
  captured_ = nullptr;
  constexpr int64_t kStepsBetweenTries = 256;
  steps_until_retry_ = kStepsBetweenTries;
}

TensorDict Stepper::call_policy(const TensorDict& input) {
  if (captured_) {
    TensorDict chosen = captured_->call({input});
    review_capture();
    return chosen;
  }
  if (const std::optional<PolicyRouting>& routing = options_.routing) {
    const std::vector<Value> values = nn::read_inputs(input, routing->in_keys);
    if (std::ranges::all_of(values, &Value::defined)) {
      nn::write_outputs(input, routing->out_keys, routing->function(values));
      return input;
    }
  }
  return options_.policy(input);
}

bool Stepper::replay_action(const TensorDict& input) {
  const Value action = options_.next_action();
  if (!action.defined()) return false;
  const Ref<Composite> specs = env_.specs().full(Role::Action);
  const std::vector<SpecItem> entries = action.is_nested() ? specs->items() : specs->leaves();
  if (entries.empty())
    fail(ErrorKind::Runtime, "rollout: actions were given, but the action spec is empty");
  if (action.is_nested() && action.node().contains(entries.front().path)) {
    update(input, action.node());
  } else {
    set(input, entries.front().path, action);
  }
  return true;
}

void Stepper::record(Sink& sink, const TensorDict& transition) {
  TensorDict data = transition;
  if (options_.when_done == WhenDone::StopAtLast) {
    // A finished row repeats its last step.
    data = exclude(transition, Path(step_keys().step));
    data = previous_ =
        running_.defined() ? blend_rows(running_mask_, data, previous_) : clone(data);
  }
  sink.record(options_.storing_device ? to(data, {.device = options_.storing_device}) : data);
}

TensorDict Stepper::input_after(const TensorDict& transition) {
  TensorDict next = env_.step_mdp(transition);
  if (options_.when_done == WhenDone::Reset) return env_.maybe_reset(next);
  if (running_.defined() || any_done(*env_.specs().plan(), next)) {
    if (options_.when_done == WhenDone::StopAtFirst) return {};
    const Tensor ended = done_rows(*env_.specs().plan(), next);
    const Tensor unfinished = ended.cpu().logical_not();
    running_ = running_.defined() ? running_.logical_and(unfinished) : unfinished;
    if (!running_.any().is_nonzero()) return {};
    running_mask_ = leaf::upload(running_, ended.device());
    set(next, step_keys().step, running_mask_.clone());
  }
  if (options_.callback) options_.callback(next);
  return next;
}

}  // namespace tensorgrove
