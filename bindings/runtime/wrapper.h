#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/shared.h"

/// The Python objects that own containers, specs and environments.
///
/// These are raw heap types, not nanobind classes, because torch.compile needs a type with no
/// `tp_new` of its own, a `__dict__`, and instances that are valid when zero-filled; and because
/// they are combined with other bases and metaclasses.
namespace tensorgrove::python {

/// Extra state that a wrapper owns. The collector does not see it, so it must hold no object that
/// can be in a cycle.
struct Attachment {
  Attachment() = default;
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  virtual ~Attachment() = default;
};

struct SpareRows;

struct Wrapper {
  PyObject ob_base;
  /// The C++ object, which is null until first used.
  Shared* target;
  PyObject* dict;
  PyObject* weak_references;
  Attachment* attachment;
  SpareRows* spare_rows;
};

inline Wrapper& as_wrapper(nb::handle object) { return *reinterpret_cast<Wrapper*>(object.ptr()); }

/// A class of the extension module, with the means to add methods to it.
class Type {
 public:
  Type() = default;
  /// Without a `base`, the class is a root and derives from `object`. `state` is its C attributes.
  Type(nb::module_& module, const char* name, const char* doc, const Type* base = nullptr,
       c10::ArrayRef<PyGetSetDef> state = {});

  nb::handle handle() const { return reinterpret_cast<PyObject*>(type_); }
  PyTypeObject* get() const { return type_; }
  bool holds(nb::handle object) const {
    // Fast path: a root is usually just before `object` in the MRO, where a search arrives last.
    PyObject* bases = Py_TYPE(object.ptr())->tp_mro;
    const Py_ssize_t count = bases != nullptr ? PyTuple_GET_SIZE(bases) : 0;
    return (count > 1 && PyTuple_GET_ITEM(bases, count - 2) == handle().ptr()) ||
           PyObject_TypeCheck(object.ptr(), type_) != 0;
  }

  /// Do not name a method `__init__` or `__setstate__`: nanobind would treat `self` as an instance
  /// of a nanobind class.
  template <class Function, class... Extra>
  const Type& def(const char* name, Function function, const Extra&... extra) const {
    nb::cpp_function_def(std::move(function), nb::scope(handle()), nb::name(name), nb::is_method(),
                         extra...);
    return *this;
  }

  template <class Getter>
  const Type& property(const char* name, const char* doc, Getter getter) const {
    return add_property(name, nb::cpp_function(std::move(getter), nb::is_method(), doc),
                        nb::none());
  }

  template <class Getter, class Setter, class... Extra>
  const Type& property(const char* name, const char* doc, Getter getter, Setter setter,
                       const Extra&... extra) const {
    return add_property(name, nb::cpp_function(std::move(getter), nb::is_method(), doc),
                        nb::cpp_function(std::move(setter), nb::is_method(), extra...));
  }

 private:
  const Type& add_property(const char* name, nb::handle getter, nb::handle setter) const;

  PyTypeObject* type_ = nullptr;
};

/// Makes `self`, which has no target yet, the owner of `target`, which has no wrapper yet.
void attach(nb::handle self, const Shared& target);

/// A new instance of `type` that owns `target`. Its `__init__` does not run.
nb::object new_wrapper(nb::handle type, const Shared& target);

/// The public classes are defined in Python, and registered here by name.
void register_class(const std::string& name, nb::handle type);
nb::handle registered_class(std::string_view name);

}  // namespace tensorgrove::python
