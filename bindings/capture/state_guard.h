#pragma once

#include <unordered_set>

#include "capture/snapshot.h"
#include "tensorgrove/capture/guards.h"

namespace tensorgrove::python {

/// Holds while all that can be reached from some Python objects is as it was, on the same thread.
/// Only the values in tensors may change.
class StateGuard : public capture::Guard {
 public:
  /// Finds what a guard has to watch.
  class Walk {
   public:
    /// `names` is the set of names that the code may look up, or None if all of it is library code.
    /// In classes and the instances of users' classes, only those attributes count. In Python's
    /// modules only `own_names` do, which are those in the user's code.
    Walk(StateGuard& guard, nb::handle names, nb::handle own_names)
        : guard_(guard), names_(nb::borrow(names)), own_names_(nb::borrow(own_names)) {}

    void add(nb::handle root);
    /// Adds the global variables that are among `names`.
    void add_entries(nb::handle dict, nb::handle names);
    /// Adds a dict that it has not met, whose value for `key` may be any float.
    void add_but_entry(nb::handle dict, nb::handle key);

    /// The callables that it has met and that run no Python code of their own.
    nb::list callables;
    /// The classes of the instances that it has met.
    nb::set classes;
    /// Why the state cannot be guarded. Empty if it can.
    std::string refusal;

   private:
    void reach(nb::handle object);
    void enter(nb::handle object);
    void enter_tensor(nb::handle object);
    void enter_class(nb::handle cls);
    void enter_instance(nb::handle object);
    void enter_spec(const Ref<Spec>& spec);
    void enter_other(nb::handle object);

    StateGuard& guard_;
    nb::object names_, own_names_;
    std::unordered_set<PyObject*> seen_;
    /// All that was reached, of which the first `entered_` are done.
    std::vector<nb::object> reached_;
    size_t entered_ = 0;
  };

  bool holds() const override;
  std::vector<Tensor> tensors() const override { return tensors_.tensors(); }
  void visit(Visitor visitor) const override;

 private:
  struct Instance {
    nb::object object, type, dict;
    Py_ssize_t size;
  };
  /// An object with what it refers to, such as a set, a cell or an instance with slots.
  struct Holder {
    nb::object object;
    std::vector<nb::object> items;
  };
  struct Variable {
    nb::object variable, value;
  };
  struct Attribute {
    nb::object owner;
    nb::handle name;
    nb::object value;
  };
  /// A dict with an entry that may be any float.
  struct Settings {
    nb::object dict;
    nb::handle key;
    Py_ssize_t size;
  };
  struct Array {
    nb::object view;
    std::string bytes;
  };
  struct Leaf {
    Ref<Spec> spec;
    c10::DimVector shape;
    std::array<Tensor, 2> tensors;
  };

  uint64_t thread_ = PyThread_get_thread_ident();
  Snapshot snapshot_;
  capture::TensorGuard tensors_;
  capture::EntriesGuard containers_;
  std::vector<Instance> instances_;
  std::vector<Holder> holders_;
  std::vector<Variable> variables_;
  std::vector<Attribute> attributes_;
  std::vector<Settings> settings_;
  std::vector<Array> arrays_;
  std::vector<Leaf> specs_;
};

}  // namespace tensorgrove::python
