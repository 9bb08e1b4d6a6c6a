#include "containers/bind.h"
#include "runtime/errors.h"
#include "runtime/fields.h"
#include "runtime/store.h"
#include "tensorgrove/ops/detail/lazy_index.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

/// Fast path: the entry under a plain str in a dense TensorDict. Null if it does not apply.
const Value* find_plain(nb::handle self, nb::handle key) {
  const auto* node = static_cast<const Node*>(as_wrapper(self).target);
  return node != nullptr && node->has_entries() && !node->header.tag &&
                 PyUnicode_CheckExact(key.ptr())
             ? node->find(as_key(key))
             : nullptr;
}

/// The key in `td[key]`. Throws for a tensorclass, whose entries are read as attributes.
Path subscript_path(const TensorDict& td, nb::handle key) {
  Path path = as_path(key);
  if (tensorclass_of(td->header.tag) != nullptr)
    fail(ErrorKind::Value, "a tensorclass is indexed by position. For the key ", path,
         " use an attribute, get() or set().");
  return path;
}

nb::object get_item(nb::handle self, nb::handle key) {
  if (const Value* value = find_plain(self, key); value != nullptr && value->is_tensor())
    return to_python(value->tensor());
  const TensorDict td = as_container(self);
  return is_path(key) ? unwrapped(td.at(subscript_path(td, key)))
                      : to_python(index(td, as_index(key)));
}

void set_item(nb::handle self, nb::handle key, nb::handle value) {
  if (as_wrapper(self).dict != nullptr) check_not_lost(self);
  const TensorDict td = as_container(self);
  const bool is_plain = PyUnicode_CheckExact(key.ptr()) && !td->header.tag && is_tensor(value);
  if (is_plain || is_path(key)) {
    is_plain ? set(td, as_key(key), as_tensor(value)) : store(td, subscript_path(td, key), value);
    return;
  }
  const Index where = as_index(key);
  if (is_container(value)) return assign(td, where, as_value(value));
  if (td->kind() == Node::Kind::NonTensor) return assign(td, where, as_objects(value));
  const std::optional<at::Scalar> number = as_number(value);
  if (number) return assign(td, where, *number);
  const std::optional<Picked> few = only_picked(td, {}, where);
  assign(td, where, as_value_for(few ? few->td : td, value));
}

void delete_item(nb::handle self, nb::handle key) {
  if (as_wrapper(self).dict != nullptr) check_not_lost(self);
  del_(as_container(self), as_path(key));
}

bool contains(nb::handle self, nb::handle key) {
  if (find_plain(self, key) != nullptr) return true;
  if (is_container(key) && as_container(self)->is_lazy()) {
    const Lazy lazy(as_container(self));
    return std::ranges::any_of(
        lazy.members(), [&](const TensorDict& member) { return member->wrapper() == key.ptr(); });
  }
  if (!is_path(key))
    fail(ErrorKind::Runtime, "`in` tests for a key, which is a string or a tuple of strings; got ",
         type_of(key));
  return as_container(self).contains(as_path(key));
}

int64_t length(nb::handle self) {
  const TensorDict td = as_container(self);
  return td.dim() == 0 ? 0 : length_of("len", td, 0);
}

/// Sets the type slot for the special method `name` of `cls` to its C++ function. Dynamo needs a
/// Python function in the class, and assigning one makes CPython route the slot through it.
void restore_slot(const nb::type_object& cls, const std::string& name) {
  auto* type = reinterpret_cast<PyTypeObject*>(cls.ptr());
  if (PyType_IsSubtype(type, container_type.get()) == 0)
    fail(ErrorKind::Type, "expected a container class");
  if (name == "__getitem__") {
    type->tp_as_mapping->mp_subscript = [](PyObject* self, PyObject* key) {
      return guarded<PyObject*>(nullptr, [=] {
        nb::object found = get_item(self, key);
        if (as_wrapper(self).dict != nullptr && is_temporary_copy(self))
          found = guard_view(self, found, true);
        return found.release().ptr();
      });
    };
  } else if (name == "__setitem__") {
    type->tp_as_mapping->mp_ass_subscript = [](PyObject* self, PyObject* key, PyObject* value) {
      return guarded(-1, [=] {
        value == nullptr ? delete_item(self, key) : set_item(self, key, value);
        return 0;
      });
    };
  } else if (name == "__contains__") {
    type->tp_as_sequence->sq_contains = [](PyObject* self, PyObject* key) {
      return guarded(-1, [=] { return contains(self, key) ? 1 : 0; });
    };
  } else if (name == "__len__") {
    type->tp_as_mapping->mp_length = type->tp_as_sequence->sq_length = [](PyObject* self) {
      return guarded<Py_ssize_t>(-1, [=] { return length(self); });
    };
  }
  PyType_Modified(type);
}

/// The wrapper of `self`. Unlike a slot, a method can be called on any object, so these methods
/// take a TensorDict for its type check.
nb::object checked(const TensorDict& self) { return to_python(self); }

}  // namespace

void bind_subscript(nb::module_& module, const Type& type) {
  type.def(
          "__getitem__",
          [](const TensorDict& self, nb::handle key) { return Any{get_item(checked(self), key)}; },
          "key"_a.none(), "The entry under a key, or the part of the batch that an index selects.")
      .def(
          "__setitem__",
          [](const TensorDict& self, nb::handle key, nb::handle value) {
            set_item(checked(self), key, value);
          },
          "key"_a.none(), "value"_a.none(),
          "Sets the entry under a key, or writes into the part of the batch that an index selects.")
      .def(
          "__delitem__", [](const TensorDict& self, const Path& key) { del_(self, key); }, "key"_a)
      .def(
          "__contains__",
          [](const TensorDict& self, nb::handle key) { return contains(checked(self), key); },
          "key"_a.none())
      .def(
          "__len__", [](const TensorDict& self) { return length(checked(self)); },
          "The size of the first batch dimension, or 0.");
  module.def("restore_slot", &restore_slot, "cls"_a, "name"_a);
}

}  // namespace tensorgrove::python
