#pragma once

#include "runtime/casters.h"
#include "tensorgrove/env/env.h"

namespace tensorgrove::python {

/// A method's name, interned once.
class Method {
 public:
  explicit Method(const char* name) : name_(own(PyUnicode_InternFromString(name)).release()) {}
  nb::handle name() const { return name_; }

 private:
  nb::handle name_;
};

/// The engine of an environment that is a Python object. Its hooks, and its public methods where
/// the class or the instance overrides them, call that object.
class PythonEnv : public Env {
 public:
  TensorDict reset(const TensorDict& input = {}, const ResetOptions& options = {}) override;
  TensorDict step(const TensorDict& input) override;
  TensorDict rand_action(const TensorDict& input = {}) override;
  std::pair<TensorDict, TensorDict> step_and_maybe_reset(const TensorDict& input) override;
  bool batch_locked() const override;

  nb::handle self() const { return static_cast<PyObject*>(wrapper()); }

 protected:
  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) override;
  TensorDict on_step(const TensorDict& input) override;
  void on_seed(uint64_t seed) override;

  /// Whether Python code stands in for the compiled method. Asked at each call, so patches count.
  bool is_overridden(const Method& method) const;
};

/// The base of all environment classes.
extern Type env_type;

/// Makes instances of `type`, a subtype of `env_type`, get their engine from `make`.
void register_engine(const Type& type, Ref<PythonEnv> (*make)());

/// The engine of an environment, which is created on first use.
template <>
struct Conversion<Ref<PythonEnv>> {
  static constexpr auto name = const_name("Env");
  static Ref<PythonEnv> load(nb::handle object);
};

}  // namespace tensorgrove::python
