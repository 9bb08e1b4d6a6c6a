#include "api/python_env.h"

namespace tensorgrove::python {

Type env_type;

namespace {

std::vector<std::pair<Type, Ref<PythonEnv> (*)()>> engines;

TensorDict returned(const Method& method, nb::handle result) {
  if (!is_container(result) || !Value(as_container(result)).is_nested()) {
    fail(ErrorKind::Runtime, as_string(method.name()), " must return a tensordict, got ",
         type_of(result));
  }
  return as_container(result);
}

TensorDict call(nb::handle self, const Method& method, const TensorDict& input) {
  return returned(method, own(PyObject_CallMethodOneArg(self.ptr(), method.name().ptr(),
                                                        to_python(input).ptr())));
}

nb::dict keywords(const ResetOptions& options) {
  nb::dict given;
  if (options.arguments) given.update(to_python(options.arguments));
  return given;
}

}  // namespace

void register_engine(const Type& type, Ref<PythonEnv> (*make)()) {
  engines.emplace_back(type, make);
}

Ref<PythonEnv> Conversion<Ref<PythonEnv>>::load(nb::handle object) {
  if (!env_type.holds(object))
    fail(ErrorKind::Type, "expected an environment, got ", type_of(object));
  if (as_wrapper(object).target == nullptr) {
    const auto special = std::ranges::find_if(
        engines, [&](const auto& engine) { return engine.first.holds(object); });
    attach(object, *(special != engines.end() ? special->second() : make_ref<PythonEnv>()));
  }
  return Ref(static_cast<PythonEnv*>(as_wrapper(object).target));
}

bool PythonEnv::is_overridden(const Method& method) const {
  static const PyTypeObject* compiled =
      Py_TYPE(_PyType_Lookup(env_type.get(), Method("step").name().ptr()));
  PyObject* found = _PyType_Lookup(Py_TYPE(self().ptr()), method.name().ptr());
  PyObject* attributes = python::as_wrapper(self()).dict;
  return found == nullptr || Py_TYPE(found) != compiled ||
         (attributes != nullptr && PyDict_Contains(attributes, method.name().ptr()) != 0);
}

TensorDict PythonEnv::reset(const TensorDict& input, const ResetOptions& options) {
  static const Method method("reset");
  if (!is_overridden(method)) return Env::reset(input, options);
  const nb::dict given = keywords(options);
  if (options.select_reset_only) given["select_reset_only"] = true;
  return returned(method, self().attr(method.name())(to_python(input), **given));
}

TensorDict PythonEnv::step(const TensorDict& input) {
  static const Method method("step");
  return is_overridden(method) ? call(self(), method, input) : Env::step(input);
}

TensorDict PythonEnv::rand_action(const TensorDict& input) {
  static const Method method("rand_action");
  return is_overridden(method) ? call(self(), method, input) : Env::rand_action(input);
}

std::pair<TensorDict, TensorDict> PythonEnv::step_and_maybe_reset(const TensorDict& input) {
  static const Method method("step_and_maybe_reset");
  if (!is_overridden(method)) return Env::step_and_maybe_reset(input);
  const nb::tuple pair(self().attr(method.name())(to_python(input)));
  if (pair.size() != 2)
    fail(ErrorKind::Runtime, "step_and_maybe_reset must return two tensordicts");
  return {returned(method, pair[0]), returned(method, pair[1])};
}

bool PythonEnv::batch_locked() const {
  return static_cast<bool>(nb::bool_(self().attr("batch_locked")));
}

TensorDict PythonEnv::on_reset(const TensorDict& input, const ResetOptions& options) {
  static const Method method("_reset");
  const nb::dict given = keywords(options);
  // An environment that can restore a state from its input must not do so in an automatic reset.
  if (options.select_reset_only && nb::bool_(self().attr("_supports_set_state")))
    given["set_state"] = false;
  return returned(method, self().attr(method.name())(to_python(input), **given));
}

TensorDict PythonEnv::on_step(const TensorDict& input) {
  static const Method method("_step");
  return call(self(), method, input);
}

void PythonEnv::on_seed(uint64_t seed) { self().attr("_set_seed")(seed); }

}  // namespace tensorgrove::python
