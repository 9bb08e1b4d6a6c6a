#include "runtime/fields.h"

#include <array>

#include "containers/bind.h"
#include "runtime/errors.h"
#include "runtime/store.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove::python {
namespace {

nb::object get_field(nb::handle self, nb::handle name, bool required) {
  const auto* node =
      is_container(self) ? static_cast<const Node*>(as_wrapper(self).target) : nullptr;
  const Value* found = node != nullptr && node->has_entries() ? node->find(as_key(name)) : nullptr;
  if (found != nullptr && found->is_tensor()) return to_python(found->tensor());
  const Path path = as_key(name);
  const Value value = as_container(self).get(path);
  if (required && !value.defined())
    fail(ErrorKind::Attribute, type_of(self), " has no entry for the field ", path);
  return unwrapped(value);
}

/// The descriptor of a field is a subclass of `property`, so that Dynamo can trace it. This is its
/// extra state, which follows that of the `property` in memory.
struct FieldState {
  /// An interned str that is never freed.
  PyObject* name;
  bool required;
};

FieldState& state_of(PyObject* field) {
  return *reinterpret_cast<FieldState*>(reinterpret_cast<std::byte*>(field) +
                                        PyProperty_Type.tp_basicsize);
}

PyObject* read_field(PyObject* field, PyObject* self, PyObject* type) {
  const FieldState& state = state_of(field);
  // A copy made by `getter` or `setter` has no name, and is an ordinary property.
  if (self == nullptr || self == Py_None || state.name == nullptr)
    return PyProperty_Type.tp_descr_get(field, self, type);
  return guarded<PyObject*>(nullptr, [&] {
    nb::object found = get_field(self, state.name, state.required);
    if (is_container(self) && as_wrapper(self).dict != nullptr && is_temporary_copy(self))
      found = guard_view(self, found, false);
    return found.release().ptr();
  });
}

/// A property that reads its entry without calling `getter`, and so costs no more than `td[key]`.
Any make_field(const nb::str& name, bool required, nb::handle getter, nb::handle setter,
               nb::handle doc) {
  static const nb::handle type = [] {
    static std::array<PyType_Slot, 2> slots{
        {{Py_tp_descr_get, reinterpret_cast<void*>(read_field)}, {}}};
    static PyType_Spec spec{"tensorgrove._C.Field",
                            static_cast<int>(PyProperty_Type.tp_basicsize + sizeof(FieldState)), 0,
                            Py_TPFLAGS_DEFAULT, slots.data()};
    return own(PyType_FromSpecWithBases(&spec, reinterpret_cast<PyObject*>(&PyProperty_Type)))
        .release();
  }();
  nb::object field = type(getter, setter, nb::none(), doc);
  state_of(field.ptr()) = {.name = interned(name.c_str()).ptr(), .required = required};
  return {std::move(field)};
}

TensorDict linked_as_class(const TensorDict& self, nb::handle cls) {
  Object tag = as_tag(cls);
  if (tag && (PyObject_IsSubclass(cls.ptr(), registered_class("NonTensorLeaf").ptr()) != 0))
    fail(ErrorKind::Type, "a tensordict cannot take the class of non-tensor data");
  return linked_as(self, tag);
}

}  // namespace

void bind_fields(nb::module_& module, const Type& type) {
  type.def(
          "_set_field",
          [](const TensorDict& self, const Path& name, nb::handle value) {
            store(self, name, value);
          },
          "name"_a, "value"_a.none())
      .def(
          "_get_field",
          [](const TensorDict& self, const nb::str& name, bool required) {
            return Any{get_field(to_python(self), name, required)};
          },
          "name"_a, "required"_a)
      .def(
          "_linked_as",
          [](const TensorDict& self, nb::handle cls) {
            return Any{wrapped(linked_as_class(self, cls))};
          },
          "cls"_a.none());
  module.def("make_field", &make_field, "name"_a, "required"_a, "getter"_a, "setter"_a, "doc"_a);
}

}  // namespace tensorgrove::python
