#include "runtime/host.h"

namespace tensorgrove::python {
namespace {

nb::handle as_handle(void* object) { return static_cast<PyObject*>(object); }

/// C++ threads may hold references too, so the count is changed under the GIL.
template <class Change>
void with_gil(Change change) noexcept {
  if (PyGILState_Check() != 0) return change();
  if (Py_IsInitialized() == 0) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  change();
  PyGILState_Release(state);
}

void retain(void* object) noexcept {
  with_gil([=] { Py_INCREF(static_cast<PyObject*>(object)); });
}

void release(void* object) noexcept {
  with_gil([=] { Py_DECREF(static_cast<PyObject*>(object)); });
}

/// Equality that can stand for "either may replace the other": 1 is not True, and arrays are
/// compared whole.
bool are_equal(void* left, void* right) {
  const nb::handle a = as_handle(left);
  const nb::handle b = as_handle(right);
  if (!a.type().is(b.type())) return false;
  try {
    if (nb::hasattr(a, "shape") && !a.attr("shape").equal(b.attr("shape"))) return false;
    const nb::object verdict = own(PyObject_RichCompare(a.ptr(), b.ptr(), Py_EQ));
    return static_cast<bool>(
        nb::bool_(nb::hasattr(verdict, "all") ? verdict.attr("all")() : verdict));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return false;
  }
}

void* deep_copy(void* object) {
  const nb::handle value = as_handle(object);
  if (PyUnicode_CheckExact(value.ptr())) return value.inc_ref().ptr();
  return nb::module_::import_("copy").attr("deepcopy")(value).release().ptr();
}

std::string as_text(nb::handle text) {
  const nb::bytes encoded(own(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "backslashreplace")));
  return {encoded.c_str(), encoded.size()};
}

constexpr Object::Ops kPythonOps{
    .retain = retain,
    .release = release,
    .equal = are_equal,
    .copy = deep_copy,
    .text = [](void* object) { return as_text(nb::str(as_handle(object))); },
    .type_name =
        [](void* object) { return as_text(nb::str(as_handle(object).type().attr("__name__"))); },
    .hosted = true,
};

/// Turns the alternatives of HostArg and IndexItem into Python objects.
struct Converter {
  template <class Plain>
  nb::object operator()(const Plain& value) const {
    return to_python(value);
  }
  nb::object operator()(bool value) const { return nb::bool_(value); }
  nb::object operator()(NewAxis /*item*/) const { return nb::none(); }
  nb::object operator()(Ellipsis /*item*/) const { return nb::ellipsis(); }
  nb::object operator()(const Slice& slice) const {
    const auto bound = [](const std::optional<SymInt>& at) {
      return at ? to_python(*at) : nb::none();
    };
    return own(
        PySlice_New(bound(slice.start).ptr(), bound(slice.stop).ptr(), nb::int_(slice.step).ptr()));
  }
  nb::object operator()(const at::Scalar& value) const {
    if (value.isBoolean()) return nb::bool_(value.toBool());
    if (value.isComplex())
      return own(
          PyComplex_FromDoubles(value.toComplexDouble().real(), value.toComplexDouble().imag()));
    return value.isFloatingPoint() ? nb::float_(value.toDouble()) : to_python(value.toSymInt());
  }
  nb::object operator()(at::TensorList tensors) const {
    nb::list list;
    for (const Tensor& tensor : tensors) list.append(to_python(tensor));
    return list;
  }
  nb::object operator()(IndexRef index) const {
    nb::list items;
    for (const IndexItem& item : index) items.append(std::visit(*this, item));
    return nb::tuple(items);
  }
};

Tensor call(const char* name, c10::ArrayRef<HostArg> args) {
  const nb::gil_scoped_acquire gil;
  const bool is_method = std::holds_alternative<Tensor>(args.front());
  const nb::object owner =
      is_method ? std::visit(Converter(), args.front()) : nb::borrow(torch_module());
  nb::list rest;
  for (const HostArg& arg : args.slice(is_method ? 1 : 0))
    rest.append(std::visit(Converter(), arg));
  const nb::object result = owner.attr(name)(*rest);
  return is_tensor(result) ? as_tensor(result) : Tensor();
}

}  // namespace

void install_host() {
  host = {
      .retain = retain,
      .release = release,
      .is_subclass = [](void* tensor) noexcept { return is_tensor_subclass(as_handle(tensor)); },
      .call = call,
      .check_interrupt =
          [] {
            if (PyGILState_Check() != 0 && PyErr_CheckSignals() != 0) throw nb::python_error();
          },
  };
}

Object as_object(nb::handle object) {
  return object.is_none() ? Object() : Object(object.inc_ref().ptr(), &kPythonOps);
}

nb::object to_python(const Object& object) {
  if (void* hosted = object.hosted()) return nb::borrow(as_handle(hosted));
  if (!object) return nb::none();
  const std::string text = object.text();
  return nb::str(text.data(), text.size());
}

}  // namespace tensorgrove::python
