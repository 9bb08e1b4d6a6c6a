#include "runtime/errors.h"

namespace tensorgrove::python {
namespace {

PyObject* in_place_error = nullptr;

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Key:
      return PyExc_KeyError;
    case ErrorKind::Value:
      return PyExc_ValueError;
    case ErrorKind::Index:
      return PyExc_IndexError;
    case ErrorKind::Type:
      return PyExc_TypeError;
    case ErrorKind::InPlace:
      return in_place_error;
    case ErrorKind::Assertion:
      return PyExc_AssertionError;
    case ErrorKind::Attribute:
      return PyExc_AttributeError;
    case ErrorKind::NotImplemented:
      return PyExc_NotImplementedError;
    case ErrorKind::Runtime:
      break;
  }
  return PyExc_RuntimeError;
}

void raise(const std::exception_ptr& error, void* /*payload*/) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& own_error) {
    PyErr_SetString(exception_type(own_error.kind()), own_error.what());
  } catch (nb::python_error& python_error) {
    python_error.restore();
  } catch (const nb::cast_error&) {
    PyErr_SetString(PyExc_TypeError, "an argument has the wrong type");
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (...) {
    raise_torch_error(error);
  }
}

}  // namespace

void install_errors(nb::module_& module) {
  const nb::tuple bases =
      nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_RuntimeError));
  in_place_error =
      own(PyErr_NewExceptionWithDoc("tensorgrove._C.InPlaceError",
                                    "A value cannot be written into an existing entry.",
                                    bases.ptr(), nullptr))
          .release()
          .ptr();
  module.attr("InPlaceError") = nb::handle(in_place_error);
  nb::register_exception_translator(raise);
}

void raise_current() noexcept {
  try {
    raise(std::current_exception(), nullptr);
  } catch (...) {
    PyErr_SetString(PyExc_SystemError, "an unknown C++ exception was thrown");
  }
}

}  // namespace tensorgrove::python
