#include "tensorgrove/core/settings.h"

#include "containers/bind.h"
#include "runtime/default_device.h"
#include "runtime/row_list.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove::python {
namespace {

/// The attribute in which `bypass_bytecode` stores the target of a Python function.
PyObject* target_attribute = nullptr;

PyObject* call_target(PyObject* function, PyObject* const* args, size_t count, PyObject* keywords) {
  PyObject* attributes = reinterpret_cast<PyFunctionObject*>(function)->func_dict;
  const nb::object target = nb::borrow(
      attributes != nullptr ? PyDict_GetItemWithError(attributes, target_attribute) : nullptr);
  if (!target.is_valid()) return PyErr_Format(PyExc_TypeError, "%R has lost its target", function);
  // The caller checks the result, so `PyObject_Vectorcall` would only do that twice.
  const vectorcallfunc entry = PyVectorcall_Function(target.ptr());
  return (entry != nullptr ? entry : PyObject_Vectorcall)(target.ptr(), args, count, keywords);
}

void bypass_bytecode(nb::handle function, nb::handle target) {
  if (!PyFunction_Check(function.ptr())) fail(ErrorKind::Type, "expected a Python function");
  nb::setattr(function, target_attribute, target);
  auto* raw = reinterpret_cast<PyFunctionObject*>(function.ptr());
#if PY_VERSION_HEX >= 0x030C0000
  PyFunction_SetVectorcall(raw, call_target);
#else
  raw->vectorcall = call_target;  // in 3.11 only calls from C use this
#endif
}

}  // namespace

void bind_settings(nb::module_& module) {
  target_attribute = interned("_compiled").ptr();
  module.attr("MAX_DEPTH") = kMaxDepth;
  module.def("set_direct_route", &set_direct_route, "enabled"_a,
             "Turns the direct route on or off, and returns the previous setting. Results are the "
             "same either way.");
  module.def("direct_route", &direct_route, "Whether plain CPU tensors skip torch's dispatcher.");
  module.def("set_unbatched_class", &set_unbatched_class, "cls"_a);
  module.def("set_device_mode_class", &set_device_mode_class, "cls"_a);
  module.def(
      "set_switch",
      [](const std::string& name, bool value) {
        if (name == "capture_non_tensor_stack")
          settings.capture_non_tensor_stack = value;
        else if (name == "list_to_stack")
          settings.list_to_stack = value;
        else if (name == "lazy_legacy")
          settings.lazy_legacy = value;
        else if (name == "get_defaults_to_none")
          settings.get_defaults_to_none = value;
        else
          fail(ErrorKind::Value, "there is no switch ", name);
      },
      "name"_a, "value"_a);
  module.def(
      "origin_in",
      [](const TensorDict& view, const TensorDict& source) { return Any{origin_in(view, source)}; },
      "view"_a, "source"_a);
  module.def("recycle_rows_of", &recycle_rows_of, "cls"_a);
  module.def("row_list", [](const TensorDict& stack) { return Any{row_list(stack)}; }, "stack"_a);
  module.def("live_key_count", &Key::live_count);
  module.def(
      "unravel_key", [](const Path& key) { return key; }, "key"_a,
      "A nested key in its plain form: a str, or a flat tuple.");
  module.def(
      "register_class",
      [](const std::string& name, const nb::type_object& type) { register_class(name, type); },
      "name"_a, "cls"_a);
  module.def("bypass_bytecode", &bypass_bytecode, "function"_a, "target"_a,
             "Makes calls of a Python function go straight to `target`, where CPython allows.");
}

}  // namespace tensorgrove::python
