#include "envs/python_env.h"

#include "tensorgrove/ops/map.h"

namespace tensorgrove::python {

Type env_type;

namespace {

std::vector<std::pair<Type, Ref<Env> (*)()>> factories;

nb::dict keywords(const ResetOptions& options) {
  nb::dict given;
  if (options.arguments) given.update(to_python(options.arguments));
  return given;
}

}  // namespace

const EnvMethods& env_methods() {
  static const EnvMethods methods;
  return methods;
}

TensorDict returned(const Method& method, nb::handle result) {
  if (!is_container(result) || !Value(as_container(result)).is_nested()) {
    fail(ErrorKind::Runtime, as_string(method.name()), " must return a tensordict, got ",
         type_of(result));
  }
  return as_container(result);
}

void register_factory(const Type& type, Ref<Env> (*make)()) { factories.emplace_back(type, make); }

Ref<Env> as_env(nb::handle object) {
  if (!env_type.holds(object))
    fail(ErrorKind::Type, "expected an environment, got ", type_of(object));
  if (as_wrapper(object).target == nullptr) {
    const auto special = std::ranges::find_if(
        factories, [&](const auto& factory) { return factory.first.holds(object); });
    attach(object,
           *(special != factories.end() ? special->second() : Ref<Env>(make_ref<PyEnv<Env>>())));
  }
  return Ref(static_cast<Env*>(as_wrapper(object).target));
}

bool PyHooks::overrides(const Method& method) const {
  static const PyTypeObject* compiled =
      Py_TYPE(_PyType_Lookup(env_type.get(), env_methods().step.name().ptr()));
  PyObject* found = _PyType_Lookup(Py_TYPE(self_.ptr()), method.name().ptr());
  PyObject* attributes = as_wrapper(self_).dict;
  return found == nullptr || Py_TYPE(found) != compiled ||
         (attributes != nullptr && PyDict_Contains(attributes, method.name().ptr()) != 0);
}

bool PyHooks::overrides_any() const {
  const EnvMethods& all = env_methods();
  return overrides(all.on_reset) || overrides(all.on_step) || overrides(all.rand_action) ||
         overrides_loop();
}

bool PyHooks::overrides_loop() const {
  const EnvMethods& all = env_methods();
  return overrides(all.reset) || overrides(all.step) || overrides(all.step_and_maybe_reset) ||
         overrides(all.maybe_reset) || overrides(all.any_done) || overrides(all.step_mdp);
}

bool PyHooks::any_done(const TensorDict& input) const {
  return static_cast<bool>(nb::bool_(self_.attr(env_methods().any_done.name())(to_python(input))));
}

TensorDict PyHooks::call(const Method& method, const TensorDict& input) const {
  return returned(method, own(PyObject_CallMethodOneArg(self_.ptr(), method.name().ptr(),
                                                        to_python(input).ptr())));
}

TensorDict PyHooks::reset(const TensorDict& input, const ResetOptions& options) const {
  const Method& method = env_methods().reset;
  const nb::dict given = keywords(options);
  if (options.select_reset_only) given["select_reset_only"] = true;
  return returned(method, self_.attr(method.name())(to_python(input), **given));
}

TensorDict PyHooks::first_of(const TensorDict& input, const ResetOptions& options) const {
  // The wrapper has selected the masks already, so the keyword only says not to restore a state.
  const bool tells =
      options.select_reset_only && nb::bool_(nb::object(self_.attr("_supports_set_state")));
  return reset(input.defined() ? copy(input) : input,
               {.select_reset_only = tells, .arguments = options.arguments});
}

TensorDict PyHooks::next_of(const TensorDict& input) const {
  return call(env_methods().step, copy(input)).child(step_keys().next, "step");
}

TensorDict PyHooks::on_reset(const TensorDict& input, const ResetOptions& options) const {
  const Method& method = env_methods().on_reset;
  const nb::dict given = keywords(options);
  // An environment that can restore a state from its input does so only when it is asked to.
  if ((options.select_reset_only || !given.contains("set_state")) &&
      nb::bool_(nb::object(self_.attr("_supports_set_state"))))
    given["set_state"] = false;
  return returned(method, self_.attr(method.name())(to_python(input), **given));
}

std::pair<TensorDict, TensorDict> PyHooks::step_and_maybe_reset(const TensorDict& input) const {
  const Method& method = env_methods().step_and_maybe_reset;
  const nb::tuple pair(self_.attr(method.name())(to_python(input)));
  if (pair.size() != 2)
    fail(ErrorKind::Runtime, "step_and_maybe_reset must return two tensordicts");
  return {returned(method, pair[0]), returned(method, pair[1])};
}

}  // namespace tensorgrove::python
