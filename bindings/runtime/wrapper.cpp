#include "runtime/wrapper.h"

#include <structmember.h>

#include <array>
#include <list>
#include <map>

#include "runtime/collector.h"
#include "runtime/global_lock.h"
#include "runtime/row_list.h"

namespace tensorgrove::python {
namespace {

int traverse(PyObject* self, visitproc visit, void* arg) {
  const Wrapper& wrapper = as_wrapper(self);
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(wrapper.dict);
  if (wrapper.spare_rows != nullptr) Py_VISIT(wrapper.spare_rows->items.ptr());
  int status = 0;
  if (wrapper.target != nullptr) {
    visit_target(self, *wrapper.target, [&](void* object) {
      if (status == 0) status = visit(static_cast<PyObject*>(object), arg);
    });
  }
  return status;
}

int clear(PyObject* self) {
  const GlobalLock lock;
  Wrapper& wrapper = as_wrapper(self);
  Py_CLEAR(wrapper.dict);
  delete std::exchange(wrapper.spare_rows, nullptr);
  if (wrapper.target != nullptr) wrapper.target->clear();
  return 0;
}

void deallocate(PyObject* self) {
  Wrapper& wrapper = as_wrapper(self);
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (wrapper.weak_references != nullptr) PyObject_ClearWeakRefs(self);
  Py_CLEAR(wrapper.dict);
  const GlobalLock lock;
  delete std::exchange(wrapper.attachment, nullptr);
  delete std::exchange(wrapper.spare_rows, nullptr);
  if (wrapper.target != nullptr) Shared::destroy(std::exchange(wrapper.target, nullptr));
  type->tp_free(self);
  Py_DECREF(type);
}

/// CPython keeps pointers into a type's description for as long as the type lives.
struct Description {
  std::string name;
  std::vector<PyGetSetDef> attributes;
};

std::map<std::string, nb::handle, std::less<>>& registry() {
  static std::map<std::string, nb::handle, std::less<>> classes;
  return classes;
}

}  // namespace

Type::Type(nb::module_& module, const char* name, const char* doc, const Type* base,
           c10::ArrayRef<PyGetSetDef> state) {
  static auto* descriptions = new std::list<Description>;
  static std::array<PyMemberDef, 3> offsets{{
      {"__dictoffset__", T_PYSSIZET, offsetof(Wrapper, dict), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Wrapper, weak_references), READONLY, nullptr},
      {},
  }};
  Description& description = descriptions->emplace_back(
      Description{.name = c10::str("tensorgrove._C.", name), .attributes = state.vec()});
  if (base == nullptr)
    description.attributes.push_back(
        {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr});
  description.attributes.emplace_back();

  std::array<PyType_Slot, 7> slots{{
      {Py_tp_doc, const_cast<char*>(doc)},
      {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(clear)},
      {Py_tp_getset, description.attributes.data()},
      {Py_tp_members, offsets.data()},
      {},
  }};
  PyType_Spec spec{description.name.c_str(), sizeof(Wrapper), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()};
  type_ = reinterpret_cast<PyTypeObject*>(
      own(PyType_FromSpecWithBases(&spec, base != nullptr ? base->handle().ptr() : nullptr))
          .release()
          .ptr());
  if (base == nullptr) add_wrapper_root(type_);
  module.attr(name) = handle();
}

const Type& Type::add_property(const char* name, nb::handle getter, nb::handle setter) const {
  nb::setattr(handle(), name,
              nb::handle(reinterpret_cast<PyObject*>(&PyProperty_Type))(getter, setter));
  return *this;
}

void attach(nb::handle self, const Shared& target) {
  as_wrapper(self).target = const_cast<Shared*>(&target);
  for (size_t count = target.hand_over(self.ptr()); count > 0; --count) Py_INCREF(self.ptr());
}

nb::object new_wrapper(nb::handle type, const Shared& target) {
  auto* raw_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  nb::object self = own(raw_type->tp_alloc(raw_type, 0));
  // The allocation can run the collector, and with it Python code that wraps the same target.
  if (void* existing = target.wrapper()) return nb::borrow(static_cast<PyObject*>(existing));
  attach(self, target);
  return self;
}

void register_class(const std::string& name, nb::handle type) { registry()[name] = type.inc_ref(); }

nb::handle registered_class(std::string_view name) {
  const auto found = registry().find(name);
  if (found == registry().end())
    fail(ErrorKind::Runtime, "the class ", name, " has not been imported");
  return found->second;
}

}  // namespace tensorgrove::python
