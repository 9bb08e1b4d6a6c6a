#pragma once

#include <array>

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// The cycle collector's slots for a nanobind class with a method `visit`, and perhaps `clear`.
template <class T>
nb::type_slots traversal_of() {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    int status = 0;
    nb::inst_ptr<T>(self)->visit([&](void* object) {
      if (status == 0) status = visit(static_cast<PyObject*>(object), arg);
    });
    return status;
  };
  const inquiry clear = []([[maybe_unused]] PyObject* self) {
    if constexpr (requires(T& own) { own.clear(); }) {
      if (nb::inst_ready(self)) nb::inst_ptr<T>(self)->clear();
    }
    return 0;
  };
  static const std::array<PyType_Slot, 3> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(clear)},
       {}}};
  return nb::type_slots(slots.data());
}

}  // namespace tensorgrove::python
