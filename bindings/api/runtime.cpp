#include "api/api.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove::python {
namespace {

[[maybe_unused]] PyObject* call_closure_cell(PyObject* function, PyObject* const* args,
                                             size_t count, PyObject* keywords) {
  return PyObject_Vectorcall(PyCell_GET(PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(function), 0)),
                             args, count, keywords);
}

void bypass_bytecode(nb::handle function) {
  PyObject* closure =
      PyFunction_Check(function.ptr()) ? PyFunction_GET_CLOSURE(function.ptr()) : nullptr;
  if (closure == nullptr || PyCell_GET(PyTuple_GET_ITEM(closure, 0)) == nullptr)
    fail(ErrorKind::Type, "expected a function with a closure");
#if PY_VERSION_HEX >= 0x030C0000
  PyFunction_SetVectorcall(reinterpret_cast<PyFunctionObject*>(function.ptr()), call_closure_cell);
#endif
}

}  // namespace

void bind_runtime(nb::module_& module) {
  module.attr("MAX_DEPTH") = kMaxDepth;
  module.def("set_direct_route", &set_direct_route, "enabled"_a,
             "Turns the direct route on or off, and returns the previous setting. Results are the "
             "same either way.");
  module.def("direct_route", &direct_route, "Whether plain CPU tensors skip torch's dispatcher.");
  module.def("live_key_count", &Key::live_count);
  module.def(
      "unravel_key", [](const Path& key) { return key; }, "key"_a,
      "A nested key in its plain form: a str, or a flat tuple.");
  module.def(
      "register_class",
      [](const std::string& name, const nb::type_object& type) { register_class(name, type); },
      "name"_a, "cls"_a);
  module.def("bypass_bytecode", &bypass_bytecode, "function"_a,
             "Makes calls of a Python function go straight to its first closure variable, on "
             "Python 3.12 and later.");
}

}  // namespace tensorgrove::python
