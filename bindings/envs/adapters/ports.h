#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/env/env_specs.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/stacked.h"

/// Where the entries of an environment lie in its simulator's values. See `_adapter.py`.
namespace tensorgrove::python {

/// An entry that is read from what the simulator returns.
class OutputWire {
 public:
  /// `declared` is an `Output`.
  OutputWire(const EnvSpecs& specs, Path key, nb::handle declared, bool copies);

  const Path& key() const { return key_; }
  Role role() const { return role_; }
  bool is_summed() const { return is_summed_; }
  /// Whether it is always a tensor of one shape and dtype.
  bool has_fixed_form() const { return has_fixed_form_; }

  /// The entry, with `lead` in front of its spec's shape.
  Value read(nb::handle raw, c10::IntArrayRef lead) const;
  /// Writes the entry over an earlier one. If it is more than its bytes, returns it instead.
  Tensor read_over(nb::handle raw, const Tensor& place) const;
  /// One agent's part of it; undefined if that agent has none.
  Value read_agent(nb::handle raw, c10::IntArrayRef lead, size_t agent) const;
  /// Zero unless it is stacked from agents.
  size_t agents() const { return members_.size(); }

  void visit(Visitor visitor) const { visitor(routes_.ptr()); }

 private:
  /// The value at the end of each route.
  using Values = c10::SmallVector<nb::object, 8>;

  /// None for a value that may be missing and is.
  nb::object follow(nb::handle raw, size_t route) const;
  Values follow_all(nb::handle raw) const;
  /// Whether the entry is the numbers in `values`, one after another.
  bool is_run_of(const Values& values, c10::IntArrayRef lead) const;
  void copy_run(const Values& values, const Tensor& out) const;
  Value assemble(const Values& values, c10::IntArrayRef lead) const;
  Value convert(nb::handle value, const Spec& spec, c10::IntArrayRef lead) const;
  void copy_numbers(nb::handle value, c10::IntArrayRef shape, at::ScalarType dtype,
                    std::byte* out) const;
  [[noreturn]] void refuse(const std::string& problem) const;

  Path key_;
  Role role_ = Role::Observation;
  Ref<Spec> spec_;
  std::vector<Ref<Spec>> members_;
  size_t agent_dim_;
  /// A tuple of tuples, or of None.
  nb::tuple routes_;
  bool is_optional_;
  bool is_summed_;
  bool copies_;
  bool has_fixed_form_;
};

/// The spec of an input, and what kind of spec that is.
struct InputForm {
  InputForm(Ref<Spec> given, Role role);

  Ref<Spec> spec;
  /// Null unless it is an action's, and of that class.
  const DiscreteSpec* choices;
  const StackedSpec* stacked;
  std::optional<at::ScalarType> dtype;
  bool holds_objects;
};

/// An entry that is given to the simulator.
class InputWire {
 public:
  /// `declared` is an `Input`.
  InputWire(const EnvSpecs& specs, Path key, nb::handle declared);

  InputForm form_in(const EnvSpecs& specs) const {
    return {specs.full(role_)->specified_at(key_), role_};
  }
  /// A new value. Throws if the entry of `input` is not one that the spec allows.
  nb::object write(const InputForm& form, const TensorDict& input, c10::IntArrayRef lead) const;

 private:
  /// The tensor, or the positions that it stands for.
  Tensor checked(const InputForm& form, const Tensor& tensor, c10::IntArrayRef lead) const;
  nb::object write_agents(const InputForm& form, const TensorDict& input,
                          c10::IntArrayRef lead) const;
  nb::object convert(const Tensor& tensor, bool is_choice) const;

  Path key_;
  Role role_;
  size_t agent_dim_;
  bool is_per_agent_;
  bool as_tensor_;
  bool is_bounded_;
  bool is_finite_;
};

}  // namespace tensorgrove::python
