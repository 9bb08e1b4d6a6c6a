#include "tensorgrove/env/rollout.h"

#include "capture/inspector.h"
#include "containers/output.h"
#include "envs/bind.h"
#include "envs/policies.h"
#include "envs/python_env.h"
#include "specs/spec_overrides.h"
#include "tensorgrove/env/check.h"
#include "tensorgrove/env/step_mdp.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

using Input = const std::optional<TensorDict>&;
using Device = std::optional<at::Device>;

/// Python's floats must not pass through float32 on their way to a float64 action.
Value as_action(nb::handle action, Env& env) {
  Value value = as_value(action);
  if (is_tensor(action) || is_container(action)) return value;
  const Ref<Composite> specs = env.specs().full(Role::Action);
  const std::vector<SpecItem> leaves = specs->specified_leaves();
  const auto is_double = [](const SpecItem& leaf) { return leaf.spec->dtype() == at::kDouble; };
  if (leaves.empty() || !std::ranges::all_of(leaves, is_double)) return value;
  return value_for(value.is_nested() ? static_cast<const Spec&>(*specs) : *leaves.front().spec,
                   action);
}

std::function<Value()> as_action_source(nb::handle actions, Env& env) {
  if (actions.is_none()) return {};
  return [iterator = own(PyObject_GetIter(actions.ptr())), &env] {
    const nb::object action = nb::steal(PyIter_Next(iterator.ptr()));
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return action.is_valid() ? as_action(action, env) : Value();
  };
}

WhenDone when_done(std::optional<bool> any, std::optional<bool> all) {
  if (any.value_or(false) && all.value_or(false))
    fail(ErrorKind::Type,
         "rollout: break_when_any_done and break_when_all_done cannot both be true");
  if (all.value_or(false)) return WhenDone::StopAtLast;
  return any.value_or(true) ? WhenDone::StopAtFirst : WhenDone::Reset;
}

TensorDict run_rollout(nb::handle self, int64_t max_steps, nb::handle policy, nb::handle routing,
                       nb::handle callback, nb::handle actions, std::optional<bool> any,
                       std::optional<bool> all, bool auto_reset, Input start,
                       nb::handle reset_arguments, bool set_truncated, Device policy_device,
                       Device storing_device, const Output& out) {
  RolloutOptions options{.policy = as_policy(policy),
                         .routing = as_routing(routing),
                         .next_action = as_action_source(actions, *as_env(self)),
                         .when_done = when_done(any, all),
                         .auto_reset = auto_reset,
                         .start = start ? in_memory(*start) : TensorDict(),
                         .reset = {.arguments = as_object(reset_arguments)},
                         .set_truncated = set_truncated,
                         .policy_device = policy_device,
                         .storing_device = storing_device,
                         .out = out.value_or(TensorDict())};
  if (!callback.is_none())
    options.callback = [=](const TensorDict& data) { callback(self, to_python(data)); };
  // The first three steps go to inspecting, recording and checking.
  constexpr int64_t kFewestCapturedSteps = 8;
  const Ref<Env> env = as_env(self);
  options.capture_policy = !policy.is_none() && max_steps >= kFewestCapturedSteps;
  if (options.capture_policy)
    options.inspector = std::make_shared<PythonInspector>(policy, /*is_vouched=*/false);
  TensorDict trajectory = rollout(*env, max_steps, options);
  if (!policy.is_none() && !options.capture_policy)
    env->why_not_captured = "the rollout was too short to repay a recording";
  return trajectory;
}

TensorDict next_input(const TensorDict& transition, Input into, bool keep_other,
                      bool exclude_reward, bool exclude_done, bool exclude_action,
                      nb::handle reward_keys, nb::handle done_keys, nb::handle action_keys) {
  const TensorDict next = step_mdp(transition, {.keep_other = keep_other,
                                                .exclude_reward = exclude_reward,
                                                .exclude_done = exclude_done,
                                                .exclude_action = exclude_action,
                                                .reward_keys = as_paths(reward_keys),
                                                .done_keys = as_paths(done_keys),
                                                .action_keys = as_paths(action_keys)});
  return into ? update(*into, next) : next;
}

}  // namespace

void bind_rollout(nb::module_& module) {
  env_type
      .def("_rollout", &run_rollout, "max_steps"_a, "policy"_a.none(), "routing"_a.none(),
           "callback"_a.none(), "actions"_a.none(), "break_when_any_done"_a.none(),
           "break_when_all_done"_a.none(), "auto_reset"_a, "start"_a.none(),
           "reset_arguments"_a.none(), "set_truncated"_a, "policy_device"_a.none(),
           "storing_device"_a.none(), "out"_a.none())
      .def(
          "why_not_captured",
          [](const Ref<Env>& self) {
            const std::string& reason = self->why_not_captured;
            return reason.empty() ? std::nullopt : std::optional(reason);
          },
          "Why the policy of the latest rollout was not captured, or None if it was.")
      .property("_replayed_steps", "How many calls of a policy have been replays.",
                [](const Ref<Env>& self) { return self->replayed_steps; })
      .property("_fast_steps", "How many steps have run on the raw interface.",
                [](const Ref<Env>& self) { return self->fast_steps; })
      .def(
          "_check_specs",
          [](const Ref<Env>& self, bool check_dtype, bool stops, Input start) {
            check_env_specs(*self, {.check_dtype = check_dtype,
                                    .when_done = when_done(stops, false),
                                    .start = start.value_or(TensorDict())});
          },
          "check_dtype"_a, "break_when_any_done"_a, "start"_a.none());
  module.def("step_mdp", &next_input, "tensordict"_a, "next_tensordict"_a = nb::none(),
             "keep_other"_a = true, "exclude_reward"_a = true, "exclude_done"_a = false,
             "exclude_action"_a = true, "reward_keys"_a = "reward", "done_keys"_a = "done",
             "action_keys"_a = "action",
             "The input of the next step: the \"next\" entries lifted to the root, in "
             "`next_tensordict` if one is given.");
}

}  // namespace tensorgrove::python
