#include "runtime/global_lock.h"

#ifdef Py_GIL_DISABLED

#include <unordered_map>

#include "runtime/functions.h"
#include "runtime/torch_api.h"

namespace tensorgrove::python {
namespace {

/// A critical section locks the mutex of an object. This object exists only for that.
PyObject* lock_owner() {
  static PyObject* const owner = PyList_New(0);
  return owner;
}

// The original entry points and destructors. They are written during import, and only read later.
std::unordered_map<PyObject*, vectorcallfunc>& calls =
    *new std::unordered_map<PyObject*, vectorcallfunc>;
std::unordered_map<PyTypeObject*, destructor>& destructors =
    *new std::unordered_map<PyTypeObject*, destructor>;

PyObject* call(PyObject* function, PyObject* const* args, size_t count, PyObject* keywords) {
  const GlobalLock lock;
  return calls.at(function)(function, args, count, keywords);
}

void destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  while (!destructors.contains(type)) type = type->tp_base;
  // The collector can run while this thread waits for the lock, and must not see a dying object.
  if (PyType_IS_GC(Py_TYPE(self))) PyObject_GC_UnTrack(self);
  const GlobalLock lock;
  destructors.at(type)(self);
}

void guard_class(nb::handle cls) {
  auto* type = reinterpret_cast<PyTypeObject*>(cls.ptr());
  if (nb::type_check(cls) && type->tp_dealloc != destroy)
    destructors[type] = std::exchange(type->tp_dealloc, destroy);
}

}  // namespace

GlobalLock::GlobalLock() noexcept { PyCriticalSection_Begin(&section_, lock_owner()); }

void install_global_lock(nb::handle module) {
  for_each_function(module, [](nb::handle function, vectorcallfunc& entry) {
    if (entry != call) calls[function.inc_ref().ptr()] = std::exchange(entry, call);
  });
  for (const nb::handle member : module.attr("__dict__").attr("values")()) {
    if (PyType_Check(member.ptr())) guard_class(member);
  }
}

}  // namespace tensorgrove::python

#endif
