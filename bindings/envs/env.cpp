#include "envs/bind.h"
#include "envs/python_env.h"
#include "specs/spec_types.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove::python {
namespace {

using Self = const Ref<Env>&;
using Input = const std::optional<TensorDict>&;

void check_translation(Self self, const Spec& spec) {
  if ((spec.overrides_within(SpecMethod::Encode) || spec.overrides_within(SpecMethod::Decode)) &&
      is_true(PyHooks(*self).self().attr("_translates_values"))) {
    fail(ErrorKind::Type, "a spec overrides encode or to_numpy, which ",
         type_of(PyHooks(*self).self()),
         " never calls: it translates its simulator's values itself. Use a transform.");
  }
}

/// Whether renewing the specs gives `env` a `step_and_maybe_reset` of its own. A transform with a
/// hook after the step does, and the caller has looked up the compiled method by then.
bool is_replaced_with_specs(Env& env) {
  const PyHooks hooks(env);
  if (hooks.overrides(env_methods().step_and_maybe_reset)) return false;
  env.specs();
  return hooks.overrides(env_methods().step_and_maybe_reset);
}

Tuple<TensorDict> step_and_maybe_reset(Self self, const TensorDict& input) {
  auto [transition, next] = is_replaced_with_specs(*self) ? self->step_and_maybe_reset(input)
                                                          : self->Env::step_and_maybe_reset(input);
  return {{std::move(transition), std::move(next)}};
}

/// Binds `NOUN_spec`, `full_NOUN_spec`, `NOUN_keys` and, where one key is usual, `NOUN_key`.
void bind_role(const Type& type, Role role, const std::string& noun) {
  const bool has_usual_key = role != Role::Observation && role != Role::State;
  const std::string all = "All " + noun + " specs, as a Composite.";
  const std::string one = "The spec of \"" + noun + "\" if that is the only one, else a Composite.";
  const auto set = [=](Self self, nb::handle spec) {
    if (!spec.is_none()) check_translation(self, *as_spec(spec));
    self->specs().set(role, spec.is_none() ? Ref<Spec>() : as_spec(spec));
  };
  type.property((noun + "_spec").c_str(), (has_usual_key ? one : all).c_str(),
                [=](Self self) { return Any{wrap_spec(self->specs().get(role))}; }, set,
                "spec"_a.none())
      .property(("full_" + noun + "_spec").c_str(), all.c_str(),
                [=](Self self) { return self->specs().full(role); }, set, "spec"_a.none())
      .property((noun + "_keys").c_str(), ("The " + noun + " keys, by depth and name.").c_str(),
                [=](Self self) { return self->specs().plan()->keys_of(role); });
  if (!has_usual_key) return;
  type.property((noun + "_key").c_str(), ("The " + noun + " key, if there is just one.").c_str(),
                [role, name = noun + "_key"](Self self) {
                  const std::vector<Path> keys = self->specs().plan()->keys_of(role);
                  if (keys.size() != 1)
                    fail(ErrorKind::Key, name, ": the environment has not one such key but ",
                         c10::ArrayRef<Path>(keys));
                  return keys.front();
                });
}

std::vector<std::vector<Path>> done_key_groups(Self self) {
  std::vector<std::vector<Path>> groups;
  for (const DoneGroup& group : self->specs().plan()->groups) {
    groups.emplace_back();
    for (const SpecItem& flag : group.flags) groups.back().push_back(group.prefix / flag.path);
  }
  return groups;
}

void bind_env_specs(const Type& type) {
  bind_role(type, Role::Observation, "observation");
  bind_role(type, Role::Action, "action");
  bind_role(type, Role::Reward, "reward");
  bind_role(type, Role::Done, "done");
  bind_role(type, Role::State, "state");
  const auto set_all = [](Self self, const Ref<Composite>& specs) {
    check_translation(self, *specs);
    self->specs().set_all(*specs);
  };
  type.property(
          "input_spec", "The action and state specs.",
          [](Self self) { return self->specs().input(); }, set_all)
      .property(
          "output_spec", "The observation, reward and done specs.",
          [](Self self) { return self->specs().output(); }, set_all)
      .property("reset_keys", "The key of each level's reset mask.",
                [](Self self) { return self->specs().plan()->reset_keys; })
      .property("done_keys_groups", "The done keys, level by level.", &done_key_groups)
      .property(
          "batch_size", "The shape that all specs start with.",
          [](Self self) { return self->batch_size(); },
          [](Self self, const c10::DimVector& sizes) { self->specs().set_batch_size(sizes); })
      .property(
          "device", "Where outputs are put, or None to leave them.",
          [](Self self) { return self->specs().device(); },
          [](Self self, std::optional<at::Device> device) { self->specs().set_device(device); },
          "device"_a.none())
      .property("is_spec_locked", "Whether specs can be replaced only through the environment.",
                [](Self self) { return self->specs().locked(); })
      .def("_keep_specs_exact", [](Self self) { self->specs().assign(self->specs().copy()); })
      .def(
          "_finish_specs",
          [](Self self, bool locked) {
            self->specs().complete();
            self->specs().set_locked(locked);
          },
          "locked"_a);
}

TensorDict reset(Self self, Input input, nb::handle set_state, bool select_reset_only,
                 const nb::kwargs& arguments) {
  if (!set_state.is_none() &&
      nb::bool_(PyHooks(*self).self().attr("_accepts_set_state")(set_state))) {
    arguments["set_state"] = set_state;
  }
  return self->Env::reset(input.value_or(TensorDict()),
                          {.select_reset_only = select_reset_only,
                           .arguments = !arguments.empty() ? as_object(arguments) : Object()});
}

Any set_seed(Self self, nb::handle seed, bool static_seed) {
  if (seed.is_none()) {
    PyHooks(*self).self().attr("_set_seed")(seed);
    return {nb::none()};
  }
  uint64_t value = 0;
  if (!nb::try_cast(own(PyNumber_Index(seed.ptr())), value))
    fail(ErrorKind::Value, "a seed must lie between 0 and 2**64 - 1, got ", nb::repr(seed).c_str());
  const uint64_t next = self->set_seed(value);
  return {nb::int_(static_seed ? value : next)};
}

TensorDict complete_flags(const Ref<Composite>& flags, const TensorDict& data) {
  EnvSpecs specs = EnvSpecs::exact(flags->shape(), std::nullopt);
  specs.set(Role::Done, clone(flags));
  c10::DimVector lead = pinned(data.batch_size());
  lead.pop_back_n(std::min(lead.size(), flags->shape().size()));
  complete_done(*specs.plan(), lead, data);
  return data;
}

void bind_flag(const Type& type, const char* name, const char* doc, bool& (*flag)(Env&)) {
  type.property(
      name, doc, [=](Self self) { return flag(*self); },
      [=](Self self, bool value) { flag(*self) = value; });
}

}  // namespace

void bind_env(nb::module_& module) {
  env_type = Type(module, "Env", "The compiled methods of EnvBase.");
  bind_env_specs(env_type);
  module.def("complete_done", &complete_flags, "flags"_a, "tensordict"_a,
             "Gives the done flags their specs' shapes and derives the missing ones, in place.");
  bind_flag(env_type, "run_type_checks", "Whether each step's dtypes are compared with the specs.",
            [](Env& env) -> bool& { return env.checks.run_type_checks; });
  bind_flag(env_type, "_allow_done_after_reset", "Whether a reset may be done at once.",
            [](Env& env) -> bool& { return env.checks.allow_done_after_reset; });
  bind_flag(env_type, "_has_default_reward", "Whether a step may give no reward.",
            [](Env& env) -> bool& { return env.specs().has_default_reward; });
  bind_flag(env_type, "is_closed", "Whether `close` has run.",
            [](Env& env) -> bool& { return env.is_closed; });

  // These call the base's bodies, not the virtual methods, so that `super()` ends here.
  env_type
      .def("reset", &reset, "tensordict"_a = nb::none(), nb::kw_only(), "set_state"_a = nb::none(),
           "select_reset_only"_a = false, "kwargs"_a,
           "Starts an episode. With a tensordict, updates it in the rows that its \"_reset\" masks "
           "pick.")
      .def(
          "step", [](Self self, const TensorDict& input) { return self->Env::step(input); },
          "tensordict"_a,
          "Takes the action in `tensordict`, stores the outcome under its \"next\" key and returns "
          "it.")
      .def(
          "rand_action",
          [](Self self, Input input) {
            return self->Env::rand_action(input.value_or(TensorDict()));
          },
          "tensordict"_a = nb::none(),
          "Adds a sample of the action spec to `tensordict`, or returns it alone.")
      .def("step_and_maybe_reset", &step_and_maybe_reset, "tensordict"_a,
           "The transition, and the next input with its finished rows already reset.")
      .def(
          "rand_step",
          [](Self self, Input input) { return self->rand_step(input.value_or(TensorDict())); },
          "tensordict"_a = nb::none(), "A step with a random action.")
      .def(
          "maybe_reset",
          [](Self self, const TensorDict& input) { return self->Env::maybe_reset(input); },
          "tensordict"_a, "Resets the rows that are done.")
      .def(
          "any_done",
          [](Self self, const TensorDict& input) { return self->Env::has_ended(input); },
          "tensordict"_a,
          "Whether an episode has ended in any row. If so, it writes the reset masks.")
      .def(
          "step_mdp",
          [](Self self, const TensorDict& transition) { return self->Env::step_mdp(transition); },
          "next_tensordict"_a,
          "The input that follows a transition: \"next\" lifted to the root, without rewards "
          "and without new outcomes that no spec lists.")
      .def("set_seed", &set_seed, "seed"_a = nb::none(), "static_seed"_a = false,
           "Seeds the dynamics and returns the seed for the next environment. `torch.manual_seed` "
           "seeds random actions.")
      .def(
          "_call_isolated",
          [](Self self, nb::handle function) {
            const Env::Isolation isolation(*self);
            return Any{function()};
          },
          "function"_a, "Calls it while the environment's outputs are copied, as in a rollout.")
      .def(
          "_after_reset",
          [](Self self, Input input, const TensorDict& fresh) {
            return self->after_reset(input.value_or(TensorDict()), fresh);
          },
          "tensordict"_a.none(), "fresh"_a,
          "Checks `fresh`, and merges it into the input of a reset.")
      .def(
          "fake_tensordict", [](Self self) { return self->fake_tensordict(); },
          "Zeros in the layout of a transition.");
}

}  // namespace tensorgrove::python
