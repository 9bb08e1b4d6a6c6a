#pragma once

#include "runtime/casters.h"
#include "tensorgrove/env/env.h"

namespace tensorgrove::python {

/// A method's name, interned once.
class Method {
 public:
  explicit Method(const char* name) : name_(interned(name)) {}
  nb::handle name() const { return name_; }

 private:
  nb::handle name_;
};

struct EnvMethods {
  Method reset{"reset"};
  Method step{"step"};
  Method rand_action{"rand_action"};
  Method step_and_maybe_reset{"step_and_maybe_reset"};
  Method maybe_reset{"maybe_reset"};
  Method any_done{"any_done"};
  Method step_mdp{"step_mdp"};
  Method on_reset{"_reset"};
  Method on_step{"_step"};
};
const EnvMethods& env_methods();

/// Calls the methods of an environment's Python object.
class PyHooks {
 public:
  explicit PyHooks(const Env& env) : self_(static_cast<PyObject*>(env.wrapper())) {}

  nb::handle self() const { return self_; }
  /// Whether Python code stands in for the compiled method. Asked at each call, so patches count.
  bool overrides(const Method& method) const;
  /// Whether it does for any method of the step loop.
  bool overrides_any() const;
  /// The same, but for `rand_action`, `_reset` and `_step`.
  bool overrides_loop() const;

  TensorDict call(const Method& method, const TensorDict& input) const;
  bool any_done(const TensorDict& input) const;
  TensorDict reset(const TensorDict& input, const ResetOptions& options) const;
  /// `reset` and `step` for a wrapper, which must find `input` as it left it.
  TensorDict first_of(const TensorDict& input, const ResetOptions& options) const;
  TensorDict next_of(const TensorDict& input) const;
  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) const;
  std::pair<TensorDict, TensorDict> step_and_maybe_reset(const TensorDict& input) const;

 private:
  nb::handle self_;
};

/// `result`, which `method` returned. Throws if it is no container.
TensorDict returned(const Method& method, nb::handle result);

/// The C++ side of an environment that is a Python object. Its hooks and its public methods call
/// that object, wherever the class or the instance overrides them. What an override returns may
/// hold buffers of its own, so a rollout gets a copy.
template <class Base>
class PyEnv : public Base {
 public:
  PyHooks hooks() const { return PyHooks(*this); }

  TensorDict reset(const TensorDict& input = {}, const ResetOptions& options = {}) override {
    return hooks().overrides(env_methods().reset) ? this->isolated(hooks().reset(input, options))
                                                  : Env::reset(input, options);
  }
  TensorDict step(const TensorDict& input) override {
    const Method& method = env_methods().step;
    return hooks().overrides(method) ? from_override(method, input) : Env::step(input);
  }
  TensorDict rand_action(const TensorDict& input = {}) override {
    const Method& method = env_methods().rand_action;
    return hooks().overrides(method) ? hooks().call(method, input) : Env::rand_action(input);
  }
  std::pair<TensorDict, TensorDict> step_and_maybe_reset(const TensorDict& input) override {
    if (!hooks().overrides(env_methods().step_and_maybe_reset))
      return Env::step_and_maybe_reset(input);
    auto [transition, next] = hooks().step_and_maybe_reset(input);
    return {std::move(transition), this->isolated(std::move(next))};
  }
  TensorDict maybe_reset(const TensorDict& input) override {
    const Method& method = env_methods().maybe_reset;
    return hooks().overrides(method) ? from_override(method, input) : Env::maybe_reset(input);
  }
  bool has_ended(const TensorDict& input) override {
    return hooks().overrides(env_methods().any_done) ? hooks().any_done(input)
                                                     : Env::has_ended(input);
  }
  TensorDict step_mdp(const TensorDict& transition) override {
    const Method& method = env_methods().step_mdp;
    return hooks().overrides(method) ? from_override(method, transition)
                                     : Env::step_mdp(transition);
  }
  TensorDict first_of(const TensorDict& input, const ResetOptions& options = {}) override {
    if (!hooks().overrides(env_methods().reset)) return Env::first_of(input, options);
    TensorDict fresh = hooks().first_of(input, options);
    mark_touched();
    return fresh;
  }
  TensorDict next_of(const TensorDict& input) override {
    if (!hooks().overrides(env_methods().step)) return Env::next_of(input);
    TensorDict next = hooks().next_of(input);
    mark_touched();
    return next;
  }
  bool batch_locked() const override {
    return static_cast<bool>(nb::bool_(hooks().self().attr("batch_locked")));
  }
  bool returns_fresh_tensors() const override {
    return is_untouched_ && Base::returns_fresh_tensors();
  }

  bool has_plain_loop() const override { return !hooks().overrides_loop(); }
  bool has_reset_ended_rows() const override {
    return Base::has_reset_ended_rows() && !hooks().overrides_any();
  }

  /// The compiled `_reset` and `_step`, which `super()` reaches.
  virtual TensorDict own_reset(const TensorDict& input, const ResetOptions& options) {
    if constexpr (!std::same_as<Base, Env>) return Base::on_reset(input, options);
    return hooks().on_reset(input, options);
  }
  virtual TensorDict own_step(const TensorDict& input) {
    if constexpr (!std::same_as<Base, Env>) return Base::on_step(input);
    return hooks().call(env_methods().on_step, input);
  }

 protected:
  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) override {
    is_untouched_ = !hooks().overrides(env_methods().on_reset);
    return is_untouched_ ? own_reset(input, options) : hooks().on_reset(input, options);
  }
  TensorDict on_step(const TensorDict& input) override {
    is_untouched_ = !hooks().overrides(env_methods().on_step);
    return is_untouched_ ? own_step(input) : hooks().call(env_methods().on_step, input);
  }
  bool has_passed_through() const override { return is_untouched_ && Base::has_passed_through(); }
  bool has_dynamics() override { return Base::has_dynamics() && !hooks().overrides_any(); }
  void on_seed(uint64_t seed) final { hooks().self().attr("_set_seed")(seed); }

  /// Whether no Python code had a hand in the latest output.
  bool is_untouched() const { return is_untouched_; }
  void mark_touched() { is_untouched_ = false; }

 private:
  TensorDict from_override(const Method& method, const TensorDict& input) const {
    return this->isolated(hooks().call(method, input));
  }

  bool is_untouched_ = false;
};

/// The base of all environment classes.
extern Type env_type;

/// The C++ side of an environment, which is created on first use.
Ref<Env> as_env(nb::handle object);

template <std::derived_from<Env> Kind>
struct Conversion<Ref<Kind>> {
  static constexpr auto name = const_name("Env");
  static Ref<Kind> load(nb::handle object) {
    const Ref<Env> env = as_env(object);
    auto* kind = dynamic_cast<Kind*>(env.get());
    if (kind == nullptr)
      fail(ErrorKind::Type, "expected another kind of environment than ", type_of(object));
    return Ref(kind);
  }
};

/// Makes instances of `type`, a subtype of `env_type`, get their C++ side from `make`.
void register_factory(const Type& type, Ref<Env> (*make)());

/// A subtype of `env_type` whose instances have a C++ side of that kind, and its `_reset` and
/// `_step`.
template <class Kind>
Type env_subtype(nb::module_& module, const char* name, const char* doc) {
  const Type type(module, name, doc, &env_type);
  register_factory(type, [] { return Ref<Env>(make_ref<Kind>()); });
  const auto reset = [](const Ref<Kind>& self, const std::optional<TensorDict>& input,
                        const nb::kwargs& arguments) {
    return self->own_reset(input.value_or(TensorDict()),
                           {.arguments = !arguments.empty() ? as_object(arguments) : Object()});
  };
  return type.def("_reset", reset, nb::arg("tensordict") = nb::none(), nb::arg("kwargs"))
      .def(
          "_step",
          [](const Ref<Kind>& self, const TensorDict& input) { return self->own_step(input); },
          nb::arg("tensordict"));
}

}  // namespace tensorgrove::python
