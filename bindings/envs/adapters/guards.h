#pragma once

#include <vector>

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Tells cheaply whether the Python objects that a decision rested on are still as they were.
class Guards {
 public:
  /// `declared` is a `Guards` of `_guards.py`. It owns the objects, and must outlive this.
  explicit Guards(nb::handle declared);

  bool hold() const;
  /// False if Python does not track the changes to one of the classes.
  bool is_complete() const;

 private:
  struct Instance {
    PyObject* object;
    PyTypeObject* type;
    /// Python changes it whenever the class or one of its bases changes.
    unsigned int version;
    /// All its attributes in order. The value is null for one that may change.
    std::vector<std::pair<PyObject*, PyObject*>> attributes;

    bool holds() const;
  };
  struct Item {
    PyObject *dict, *key, *value;
  };

  std::vector<Instance> instances_;
  std::vector<Item> items_;
  /// Each list, with a tuple of what it held.
  std::vector<std::pair<PyObject*, PyObject*>> lists_;
  /// Each C variable, with the pointer that it held.
  std::vector<std::pair<const uintptr_t*, uintptr_t>> pointers_;
};

}  // namespace tensorgrove::python
