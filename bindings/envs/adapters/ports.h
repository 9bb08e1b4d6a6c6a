#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/env/env_specs.h"
#include "tensorgrove/env/step_buffer.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/stacked.h"

/// Converts between an environment's entries and its simulator's values. An adapter declares its
/// ports with the classes in `_ports.py`.
namespace tensorgrove::python {

/// An entry that is read from what the simulator returns, here called `raw`. `lead` is the batch
/// size of an input to an environment that has none of its own.
class OutputPort {
 public:
  /// `declared` is an `Output`.
  OutputPort(EnvSpecs& specs, Path key, nb::handle declared, bool copies);

  const Path& key() const { return key_; }
  Role role() const { return role_; }
  bool is_summed() const { return is_summed_; }
  /// Whether it is a flag that can end an episode.
  bool is_ending() const { return is_ending_; }
  /// Whether it is always a tensor of one shape and dtype.
  bool has_fixed_form() const { return has_fixed_form_; }
  bool fits(const Slot& slot) const { return has_fixed_form_ && slot.has_form(shape_, dtype_); }
  /// Zero unless it is stacked from agents.
  size_t agents() const { return members_.size(); }

  /// Writes the entry into `slot` and returns an undefined value. It returns the entry instead if
  /// `slot` is null, or if the entry has a gradient or is on another device.
  Value read(nb::handle raw, c10::IntArrayRef lead, const Slot* slot) const;
  /// One agent's part of the entry; undefined if that agent has none.
  Value read_agent(nb::handle raw, c10::IntArrayRef lead, size_t agent) const;

  /// The entry's total over skipped frames. Plain real numbers are added in double precision.
  struct Sum {
    c10::SmallVector<double, 2> numbers;
    Tensor tensors;
  };
  void add(nb::handle raw, c10::IntArrayRef lead, Sum& sum) const;
  /// Like `read`, for a total.
  Value read(const Sum& sum, c10::IntArrayRef lead, const Slot* slot) const;

  void visit(Visitor visitor) const { visitor(owner_.ptr()); }

 private:
  /// An item of a route. An `Item` has `out_of`, and it and a plain index have a `position`.
  struct Step {
    nb::handle item;
    bool is_call = false;
    Py_ssize_t position = -1;
    Py_ssize_t out_of = 0;
  };
  struct Choices {
    c10::DimVector shape, counts, starts;
    bool is_one_hot = false;
    /// The number of elements that they fill in the entry.
    int64_t size = 0;
  };
  /// The route to the whole entry, or to one agent's part.
  struct Route {
    /// `items` is a tuple, or None for an agent without the entry. It must outlive the route.
    explicit Route(nb::handle items);

    bool is_absent;
    c10::SmallVector<Step, 3> steps;
    std::optional<Choices> choices;
  };
  /// The value at the end of each route.
  using Values = c10::SmallVector<nb::object, 8>;

  /// None for a value that may be missing and is.
  nb::object follow(nb::handle raw, const Route& route) const;
  nb::object item_of(nb::handle sequence, const Step& step) const;
  /// `read` for any values.
  Value read_values(const Values& values, c10::IntArrayRef lead, const Slot* slot) const;
  Values follow_all(nb::handle raw) const;
  /// Whether the entry is just the numbers in `values`, one after another.
  bool is_concatenation(const Values& values, c10::IntArrayRef lead) const;
  void concatenate(const Values& values, c10::IntArrayRef shape, at::ScalarType dtype,
                   std::byte* out) const;
  /// A fast path for `copy_value`. A simulator's step evicts our code from the processor's caches,
  /// so the usual values run as little of it as possible. Returns false for the others.
  bool copy_usual(PyObject* value, std::byte* out) const;
  void copy_value(const Route& route, nb::handle value, c10::IntArrayRef shape,
                  at::ScalarType dtype, std::byte* out) const;
  void copy_numbers(nb::handle value, c10::IntArrayRef shape, at::ScalarType dtype,
                    std::byte* out) const;
  /// With `copies`, the result shares no memory with the simulator's values.
  Value assemble(const Values& values, c10::IntArrayRef lead, bool copies) const;
  Value convert(const Route& route, nb::handle value, const Spec& spec, c10::IntArrayRef lead,
                bool copies) const;
  Value objects_of_rows(nb::handle value, int64_t rows) const;
  [[noreturn]] void refuse(const std::string& problem) const;

  Path key_;
  Role role_;
  Ref<Spec> spec_;
  c10::DimVector shape_;
  int64_t size_;
  at::ScalarType dtype_;
  std::vector<Ref<Spec>> members_;
  size_t batch_rank_;
  /// Owns the Python objects of `routes_`.
  nb::tuple owner_;
  std::vector<Route> routes_;
  bool is_optional_;
  bool is_summed_;
  bool is_detached_;
  bool is_ending_ = false;
  bool copies_;
  bool has_fixed_form_;
};

/// An entry that is given to the simulator.
class InputPort {
 public:
  /// `declared` is an `Input`.
  InputPort(const EnvSpecs& specs, Path key, nb::handle declared);

  /// Checks later inputs against the spec that `specs` now has for the entry.
  void update_spec(const EnvSpecs& specs) {
    form_ = {specs.full(role_)->specified_at(key_), role_};
  }
  bool keeps_gradient() const { return as_tensor_; }
  /// A new value. Throws if the entry of `input` is not one that the spec allows.
  nb::object write(const TensorDict& input, c10::IntArrayRef lead) const;

 private:
  /// A spec, with its kind looked up once.
  struct Form {
    Form(Ref<Spec> given, Role role);

    Ref<Spec> spec;
    /// Null unless it is an action's, and of that class.
    const DiscreteSpec* choices;
    const StackedSpec* stacked;
    bool holds_objects;
  };

  /// A fast path for `write_entry`, like `copy_usual`. Null if the entry is not of a usual form.
  nb::object write_usual(const TensorDict& input) const;
  nb::object write_entry(const Form& form, const TensorDict& data, const Path& key,
                         c10::IntArrayRef lead) const;
  nb::object write_agents(const TensorDict& input, c10::IntArrayRef lead) const;
  nb::object write_objects(const TensorDict& input) const;
  /// `tensor` in the spec's shape.
  Tensor shaped(const Form& form, const Tensor& tensor, c10::IntArrayRef lead) const;
  /// `tensor` in the spec's dtype, with its values checked.
  Tensor checked(const Form& form, Tensor tensor) const;
  nb::object to_simulator(Tensor tensor) const;

  Path key_;
  Role role_;
  Form form_;
  size_t batch_rank_;
  bool is_per_agent_;
  bool as_tensor_;
  bool is_bounded_;
  bool is_finite_;
  /// Whether it is at the root, and has none of those options.
  bool is_plain_;
  std::string advice_;
  c10::SmallVector<nb::object, 2> functions_;
};

}  // namespace tensorgrove::python
