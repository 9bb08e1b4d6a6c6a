#include "runtime/host.h"

#include "runtime/fields.h"
#include "tensorgrove/core/thread_exit.h"

namespace tensorgrove::python {
namespace {

nb::handle as_handle(void* object) { return static_cast<PyObject*>(object); }

/// Runs a change of a reference count under the GIL, which a C++ thread may not hold yet.
template <class Change>
void with_gil(Change change) noexcept {
#if PY_VERSION_HEX >= 0x030C0000
  // From 3.12 on the thread state is thread-local, and reading it costs half of `PyGILState_Check`.
  if (_PyThreadState_UncheckedGet() != nullptr) return change();
#else
  if (PyGILState_Check() != 0) return change();
#endif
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

/// Whether the two objects are interchangeable: 1 does not equal True, and arrays must be equal in
/// shape and in all elements.
bool are_equal(void* left, void* right) {
  const nb::handle a = as_handle(left);
  const nb::handle b = as_handle(right);
  if (!a.type().is(b.type())) return false;
  try {
    if (nb::hasattr(a, "shape") && !a.attr("shape").equal(b.attr("shape"))) return false;
    const nb::object result = own(PyObject_RichCompare(a.ptr(), b.ptr(), Py_EQ));
    return static_cast<bool>(nb::bool_(nb::hasattr(result, "all") ? result.attr("all")() : result));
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
    .class_name = [](void* cls) { return as_text(nb::str(as_handle(cls).attr("__name__"))); },
    .schema = [](void* cls) -> const Schema* { return schema_of(as_handle(cls)); },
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
  nb::object operator()(std::monostate /*value*/) const { return nb::none(); }
  nb::object operator()(std::string_view text) const { return nb::str(text.data(), text.size()); }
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

/// The callable that `name` stands for, and whether it is a method of `first`.
std::pair<nb::object, bool> resolve(std::string_view name, nb::handle first) {
  constexpr std::string_view kPrefix = "torch.";
  if (name.starts_with(kPrefix)) {
    name.remove_prefix(kPrefix.size());
  } else if (is_tensor(first)) {
    if (nb::object method = nb::getattr(first, nb::str(name.data(), name.size()), nb::none());
        !method.is_none())
      return {method, true};
  }
  nb::object owner = nb::borrow(torch_module());
  for (size_t dot = 0; dot != std::string_view::npos; name.remove_prefix(dot + 1)) {
    dot = name.find('.');
    const std::string_view part = name.substr(0, dot);
    owner = nb::getattr(owner, nb::str(part.data(), part.size()));
  }
  return {owner, false};
}

Tensors call(const char* name, c10::ArrayRef<HostArg> args, c10::ArrayRef<Keyword> keywords) {
  const nb::gil_scoped_acquire gil;
  const nb::object first = std::visit(Converter(), args.front());
  const auto [function, is_method] = resolve(name, first);
  nb::list positional;
  if (!is_method) positional.append(first);
  for (const HostArg& arg : args.slice(1)) positional.append(std::visit(Converter(), arg));
  nb::dict named;
  for (const Keyword& keyword : keywords)
    named[keyword.name] = std::visit(Converter(), keyword.value);
  const nb::object result = function(*positional, **named);
  Tensors tensors;
  const bool is_several = PyTuple_Check(result.ptr()) || PyList_Check(result.ptr());
  for (const nb::handle item : is_several ? nb::tuple(result) : nb::make_tuple(result)) {
    if (is_tensor(item)) tensors.push_back(as_tensor(item));
  }
  return tensors;
}

PyTypeObject* unbatched_class = nullptr;

bool is_unbatched(void* tensor) noexcept {
  return unbatched_class != nullptr && is_tensor_subclass(as_handle(tensor)) &&
         PyObject_TypeCheck(static_cast<PyObject*>(tensor), unbatched_class) != 0;
}

bool is_finalising() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

}  // namespace

void install_host() {
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { park_exiting_threads(is_finalising); }));
  host = {
      .retain = retain,
      .release = release,
      .is_subclass = [](void* tensor) noexcept { return is_tensor_subclass(as_handle(tensor)); },
      .is_unbatched = is_unbatched,
      .call = call,
      .check_interrupt =
          [] {
            if (PyGILState_Check() != 0 && PyErr_CheckSignals() != 0) throw nb::python_error();
          },
  };
}

void set_unbatched_class(const nb::type_object& cls) {
  unbatched_class = reinterpret_cast<PyTypeObject*>(cls.inc_ref().ptr());
}

Object as_object(nb::handle object) {
  return object.is_none() ? Object() : Object(object.inc_ref().ptr(), &kPythonOps);
}

std::vector<Object> as_object_list(nb::handle items) {
  std::vector<Object> objects;
  for (const nb::handle item : items) objects.push_back(as_object(item));
  return objects;
}

nb::object to_python(IndexRef index) { return Converter()(index); }

nb::object to_python(const Object& object) {
  if (void* hosted = object.hosted()) return nb::borrow(as_handle(hosted));
  if (!object) return nb::none();
  const std::string text = object.text();
  return nb::str(text.data(), text.size());
}

}  // namespace tensorgrove::python
