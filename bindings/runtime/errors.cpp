#include "runtime/errors.h"

#include <cstring>
#include <filesystem>

#include "tensorgrove/storage/files.h"

namespace tensorgrove::python {
namespace {

PyObject* in_place_error = nullptr;
PyObject* format_error = nullptr;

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
    case ErrorKind::Format:
      return format_error;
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
    // A message may quote a file's name or content, which can be any bytes.
    const char* text = own_error.what();
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(text, std::strlen(text), "backslashreplace"));
    if (message.is_valid()) PyErr_SetObject(exception_type(own_error.kind()), message.ptr());
  } catch (const storage::ExplainedError& explained) {
    const std::string text = explained.code().message() + ". " + explained.explanation();
    const nb::object arguments =
        nb::steal(Py_BuildValue("isN", explained.code().value(), text.c_str(),
                                PyUnicode_DecodeFSDefault(explained.path1().c_str())));
    if (arguments.is_valid()) PyErr_SetObject(PyExc_OSError, arguments.ptr());
  } catch (const std::filesystem::filesystem_error& system_error) {
    errno = system_error.code().value();
    PyErr_SetFromErrnoWithFilename(PyExc_OSError, system_error.path1().c_str());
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
  const auto define = [&](const std::string& name, const char* doc) {
    nb::object type = own(
        PyErr_NewExceptionWithDoc(("tensorgrove._C." + name).c_str(), doc, bases.ptr(), nullptr));
    module.attr(name.c_str()) = type;
    return type.release().ptr();
  };
  in_place_error = define("InPlaceError", "A value cannot be written into an existing entry.");
  format_error = define("FormatError", "A file is damaged, incomplete or of another kind.");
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
