#pragma once

#include <nanobind/nanobind.h>

#include <exception>

#include "tensorgrove/core/index.h"
#include "tensorgrove/core/shape.h"

namespace nb = nanobind;

/// torch's Python types. Its Python headers are slow to compile, so only torch_api.cpp sees them.
namespace tensorgrove::python {

/// Takes over the new reference that a CPython call returned, or throws its error.
inline nb::object own(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// An interned str that is never freed.
inline nb::handle interned(const char* text) {
  return own(PyUnicode_InternFromString(text)).release();
}

inline nb::object call_with(nb::handle function, c10::ArrayRef<nb::object> args) {
  static_assert(sizeof(nb::object) == sizeof(PyObject*));
  return own(PyObject_Vectorcall(function.ptr(), reinterpret_cast<PyObject* const*>(args.data()),
                                 args.size(), nullptr));
}

/// `dict[key]`, or an invalid object if there is none.
inline nb::object find_in_dict(nb::handle dict, nb::handle key) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject* found = nullptr;
  if (PyDict_GetItemRef(dict.ptr(), key.ptr(), &found) < 0) throw nb::python_error();
  return nb::steal(found);
#else
  PyObject* found = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (found == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
  return nb::borrow(found);
#endif
}

/// The name of an object's class, for messages.
inline const char* type_of(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

nb::handle torch_module();

bool is_tensor(nb::handle object);
/// Sets the class for tensors in memory-mapped files. It must override no operation.
void set_mapped_class(nb::handle cls);
/// Whether its class is other than Tensor, Parameter and the class for memory-mapped tensors.
bool is_tensor_subclass(nb::handle tensor);
const Tensor& as_tensor(nb::handle object);
nb::object to_python(const Tensor& tensor);

bool is_dtype(nb::handle object);
at::ScalarType as_dtype(nb::handle object);
nb::object to_python(at::ScalarType dtype);

/// Takes what `torch.device` takes. "cuda" becomes the current CUDA device.
at::Device as_device(nb::handle object);
nb::object to_python(at::Device device);

at::Layout as_layout(nb::handle object);
nb::object to_python(at::Layout layout);
at::MemoryFormat as_memory_format(nb::handle object);
nb::object to_python(at::MemoryFormat format);

nb::object to_python(const at::Scalar& number);

bool is_symbolic_int(nb::handle object);
/// Takes a symbolic integer, or anything with `__index__`.
SymInt as_size(nb::handle object);
nb::object to_python(const SymInt& size);
/// A `torch.Size`.
nb::object to_python(ShapeRef shape);

/// Sets the Python exception that torch itself raises for this C++ exception.
void raise_torch_error(const std::exception_ptr& error);

}  // namespace tensorgrove::python
