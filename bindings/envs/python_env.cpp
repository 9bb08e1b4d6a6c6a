#include "envs/python_env.h"

#include "tensorgrove/env/done.h"
#include "tensorgrove/env/rows.h"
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

/// An environment whose `_reset` and `_step` are all Python's. Unless its class says that it skips
/// the rows that a "_step" mask leaves out, those move too, which only a finished row may do.
class UserEnv final : public PyEnv<Env> {
 public:
  /// Nobody can tell that a finished row has moved, once its outcome is replaced.
  bool skips_rows() const override { return obeys_masks() || checks_masks(); }

 private:
  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) override {
    if (const Tensor before = std::exchange(left_out_, {}); before.defined() && input.defined()) {
      const Tensor rows = reset_rows(*specs().plan(), input, input.dim());
      if (rows.defined()) left_out_ = without(before, rows);
    }
    return PyEnv::on_reset(input, options);
  }

  TensorDict on_step(const TensorDict& input) override {
    const Tensor rows = stepped_rows(input);
    left_out_ = rows.defined() && checks_masks() ? checked_left_out(input, rows) : Tensor();
    return PyEnv::on_step(input);
  }

  bool obeys_masks() const {
    return static_cast<bool>(nb::bool_(hooks().self().attr("_skips_rows")));
  }

  /// TorchRL's own classes cannot say what they do with a mask, and some obey it.
  bool checks_masks() const {
    const nb::str module(nb::getattr(hooks().self().attr("_step"), "__module__", nb::none()));
    return batch_locked() && !obeys_masks() && !as_view(module).starts_with("torchrl.");
  }

  Tensor checked_left_out(const TensorDict& input, const Tensor& rows) {
    Tensor left_out = rows.logical_not();
    if (any_set(without(without(left_out, done_rows(*specs().plan(), input)), left_out_))) {
      fail(ErrorKind::Runtime, R"(step: the mask "_step" leaves out a row that is not done, but )",
           type_of(hooks().self()), " moves all its rows. If its _step leaves the state of such ",
           "rows alone, give the class `_skips_rows = True`. Or batch it with a SerialEnv.");
    }
    return left_out;
  }

  /// The `rows` that are not among `others`, which may be undefined or from another batch size.
  static Tensor without(const Tensor& rows, const Tensor& others) {
    if (!others.defined() || others.sizes() != rows.sizes()) return rows;
    return rows.logical_and(others.to(rows.device()).logical_not());
  }

  /// The finished rows that the latest step left out. They have moved on, so their flags may no
  /// longer be set.
  Tensor left_out_;
};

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
           *(special != factories.end() ? special->second() : Ref<Env>(make_ref<UserEnv>())));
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
