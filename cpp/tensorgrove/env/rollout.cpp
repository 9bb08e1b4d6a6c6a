#include "tensorgrove/env/rollout.h"

#include <algorithm>

#include "tensorgrove/env/done.h"
#include "tensorgrove/env/native_play.h"
#include "tensorgrove/env/slot_loop.h"
#include "tensorgrove/nn/key_routing.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {
namespace {

/// The keys that `set_truncated` sets, under "next".
std::vector<Path> truncation_keys(const StepPlan& plan) {
  const StepKeys& keys = step_keys();
  std::vector<Path> found;
  for (const Path& key : plan.keys_of(Role::Done)) {
    if (key.back() != keys.truncated) continue;
    found.push_back(Path(keys.next) / key);
    found.push_back(Path(keys.next) / key.parent() / keys.done);
  }
  if (found.empty())
    fail(ErrorKind::Runtime,
         "rollout: set_truncated needs a \"truncated\" entry in the environment's done spec");
  return found;
}

/// Writing into `out` would broadcast.
void check_fits(const TensorDict& out, const TensorDict& trajectory) {
  if (trajectory->is_lazy() || !same_shape(out.batch_size(), trajectory.batch_size())) return;
  for (const Item& item :
       items(trajectory, {.nested = true, .leaves_only = true, .is_leaf = [](const Value& value) {
                            return !value.is_nested() || value.is_lazy();
                          }})) {
    const Value place = out.get(item.path);
    if (place.is_tensor() && !same_shape(place.shape(), item.value.shape()))
      fail(ErrorKind::Runtime, "rollout: entry ", item.path, " has shape ", item.value.shape(),
           ", but ", place.shape(), " in `out`");
  }
}

class Rollout {
 public:
  Rollout(Env& env, int64_t max_steps, const RolloutOptions& options)
      : env_(env),
        isolation_(env),
        max_steps_(max_steps),
        options_(options),
        recorder_({.max_steps = max_steps, .is_known = options.when_done == WhenDone::Reset}) {}

  TensorDict run() {
    Resumption next{.input = first_input()};
    while (next.input.defined()) {
      check_interrupt();
      const TensorDict input = next.input;
      if (!next.has_action && !choose_action(input)) break;
      next = {.input = options_.when_done == WhenDone::Reset ? step_through(input)
                                                             : step_until_done(input)};
      // The first step has checked the environment and the policy, and shown the layout.
      if (const Value outcome = recorder_.steps() == 1 ? input.get(step_keys().next) : Value();
          outcome.is_nested() && next.input.defined()) {
        next = run_on_slots(env_, max_steps_, options_, recorder_, next.input, outcome.node());
      }
    }
    return recorder_.finish();
  }

 private:
  TensorDict first_input() {
    if (options_.auto_reset)
      return without_stale_entries(env_.reset(options_.start, options_.reset));
    if (!options_.start.defined())
      fail(ErrorKind::Runtime, "rollout: without auto_reset, a tensordict to start from is needed");
    return env_.maybe_reset(without_stale_entries(options_.start));
  }

  /// A start taken from an earlier step's "next" has its reward, which no later input will have.
  TensorDict without_stale_entries(const TensorDict& input) {
    const auto plan = env_.specs().plan();
    const std::vector<Path>& rewards = plan->dropped;
    return std::ranges::any_of(rewards, [&](const Path& key) { return input.contains(key); })
               ? exclude(input, rewards)
               : input;
  }

  /// Returns false when the given actions have run out.
  bool choose_action(const TensorDict& input) {
    if (options_.next_action) return replay_action(input);
    TensorDict chosen;
    if (!options_.policy) {
      chosen = env_.rand_action(input);
    } else {
      const TensorDict shown = to(input, {.device = options_.policy_device});
      chosen = call_policy(shown);
      if (!chosen.defined()) chosen = shown;
    }
    if (!chosen.is(input)) update(input, chosen);
    return true;
  }

  TensorDict call_policy(const TensorDict& input) const {
    if (const std::optional<PolicyRouting>& routing = options_.routing) {
      const std::vector<Value> values = nn::read_inputs(input, routing->in_keys);
      if (std::ranges::all_of(values, &Value::defined)) {
        nn::write_outputs(input, routing->out_keys, routing->function(values));
        return input;
      }
    }
    return options_.policy(input);
  }

  bool replay_action(const TensorDict& input) {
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

  bool is_last_step() const { return recorder_.steps() + 1 == max_steps_; }

  void record(const TensorDict& transition) {
    recorder_.record(options_.storing_device ? to(transition, {.device = options_.storing_device})
                                             : transition);
  }

  /// Each of these takes one step, and returns the next input unless the rollout is over.
  TensorDict step_through(const TensorDict& input) {
    if (is_last_step()) {
      record(env_.step(input));
      return {};
    }
    auto [transition, next] = env_.step_and_maybe_reset(input);
    if (options_.callback) options_.callback(transition);
    record(transition);
    return std::move(next);
  }

  TensorDict step_until_done(const TensorDict& input) {
    const bool is_last = is_last_step();
    const TensorDict transition = env_.step(input);
    record(options_.when_done == WhenDone::StopAtLast ? with_finished_rows_frozen(transition)
                                                      : transition);
    if (is_last) return {};
    TensorDict next = env_.step_mdp(transition);
    if (any_done(*env_.specs().plan(), next) || running_.defined()) {
      if (options_.when_done == WhenDone::StopAtFirst) return {};
      const Tensor unfinished = done_rows(*env_.specs().plan(), next).logical_not();
      running_ = running_.defined() ? running_.logical_and(unfinished) : unfinished;
      if (!running_.any().is_nonzero()) return {};
      set(next, step_keys().step, running_.clone());
    }
    if (options_.callback) options_.callback(next);
    return next;
  }

  TensorDict with_finished_rows_frozen(const TensorDict& transition) {
    const TensorDict unmasked = exclude(transition, Path(step_keys().step));
    previous_ = running_.defined() ? blend_rows(running_, unmasked, previous_) : clone(unmasked);
    return previous_;
  }

  Env& env_;
  Env::Isolation isolation_;
  int64_t max_steps_;
  const RolloutOptions& options_;
  Recorder recorder_;
  /// For WhenDone::StopAtLast: the rows that have not finished, once any has, and the last record.
  Tensor running_;
  TensorDict previous_;
};

}  // namespace

TensorDict rollout(Env& env, int64_t max_steps, const RolloutOptions& options) {
  if (max_steps < 1)
    fail(ErrorKind::Runtime, "rollout: max_steps must be at least 1, got ", max_steps);
  if (options.policy && options.next_action)
    fail(ErrorKind::Value, "rollout: pass a policy or actions, not both");
  const std::vector<Path> flags =
      options.set_truncated ? truncation_keys(*env.specs().plan()) : std::vector<Path>();
  TensorDict trajectory = play_natively(env, max_steps, options);
  if (!trajectory.defined()) trajectory = Rollout(env, max_steps, options).run();
  if (options.set_truncated) assign(select(trajectory, flags), {Ellipsis(), -1}, at::Scalar(true));
  if (!options.out.defined() || trajectory.is(options.out)) return trajectory;
  check_fits(options.out, trajectory);
  write_out("rollout", options.out, trajectory);
  set_names(options.out, trajectory->header.names.list(trajectory.dim()));
  return options.out;
}

}  // namespace tensorgrove
