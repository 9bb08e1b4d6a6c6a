#include "specs/spec_overrides.h"

#include <array>

#include "containers/arguments.h"
#include "runtime/numpy_api.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove::python {
namespace {

nb::handle name_of(SpecMethod method) {
  static const std::array kNames{
      interned("rand"),        interned("zero"),        interned("one"),
      interned("is_in"),       interned("project"),     interned("encode"),
      interned("to_numpy"),    interned("update_mask"), interned("enumerate"),
      interned("cardinality"), interned("type_check")};
  return kNames.at(static_cast<size_t>(method));
}

/// The type that nested Python integers need: int64 or uint64, only uint64, or NumPy's choice.
enum class Width : uint8_t { Either, Unsigned, Other };

Width width_of(nb::handle object, size_t depth) {
  if (PyLong_Check(object.ptr())) {
    uint64_t number = 0;
    if (!nb::try_cast(object, number)) return Width::Other;
    return number > uint64_t{INT64_MAX} ? Width::Unsigned : Width::Either;
  }
  if (depth > kMaxDepth || (!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())))
    return Width::Other;
  Width width = Width::Either;
  for (const nb::handle item : object) {
    width = std::max(width, width_of(item, depth + 1));
    if (width == Width::Other) break;
  }
  return width;
}

nb::handle wrapper_of(const Spec& spec) { return static_cast<PyObject*>(spec.wrapper()); }

bool overrides_method(const Spec& spec, SpecMethod method) {
  static const nb::handle nearest = interned("_project");
  // The compiled `project` calls `_project` and `is_in`, so overriding either changes it.
  return overrides(spec, name_of(method)) ||
         (method == SpecMethod::Project &&
          (overrides(spec, nearest) || overrides(spec, name_of(SpecMethod::IsIn))));
}

Value call_override(const Spec& spec, SpecMethod method, const Value& value,
                    c10::IntArrayRef lead) {
  const nb::object function = wrapper_of(spec).attr(name_of(method));
  switch (method) {
    case SpecMethod::Rand:
    case SpecMethod::Zero:
    case SpecMethod::One:
      return value_for(spec, function(to_shape(lead)));
    case SpecMethod::IsIn:
      return aten::scalar_tensor(is_true(function(to_python(value))), at::kBool);
    case SpecMethod::Project:
      // The compiled method changes a container in place.
      return value_for(spec, function(to_python(value.is_nested() ? copy(value.node()) : value)));
    case SpecMethod::Encode:
      return value_for(spec, function(unwrapped(value)));
    case SpecMethod::Decode: {
      const nb::object raw = function(to_python(value));
      return is_numeric_array(raw) ? Value(array_to_tensor(raw)) : non_tensor(as_object(raw));
    }
    case SpecMethod::Enumerate:
      return value_for(
          spec, value.tensor().is_nonzero() ? function(nb::arg("use_mask") = true) : function());
    case SpecMethod::Cardinality:
      return aten::scalar_tensor(load<double>(own(PyNumber_Float(function().ptr()))), at::kDouble);
    case SpecMethod::UpdateMask:
    case SpecMethod::TypeCheck:
      function(value.defined() ? to_python(value) : nb::none());
  }
  return {};
}

/// The function of a method that is bound to `owner`; else null.
PyObject* function_bound_to(nb::handle owner, nb::handle value) {
  const bool is_bound =
      PyMethod_Check(value.ptr()) && PyMethod_GET_SELF(value.ptr()) == owner.ptr();
  return is_bound ? PyMethod_GET_FUNCTION(value.ptr()) : nullptr;
}

void inherit(const Spec& source, const Spec& made) {
  static const nb::handle marker = interned("_built_in_class");
  const nb::handle model = wrapper_of(source);
  const bool is_built_in = _PyType_Lookup(Py_TYPE(model.ptr()), marker.ptr()) == model.type().ptr();
  PyObject* own_attributes = as_wrapper(model).dict;
  if (is_built_in && (own_attributes == nullptr || PyDict_Size(own_attributes) == 0)) return;
  const nb::object wrapper =
      new_wrapper(is_built_in ? registered_class(made.class_name()) : model.type(), made);
  const nb::object attributes = wrapper.attr("__dict__");
  for (const nb::handle item : nb::list(model.attr("__dict__").attr("items")())) {
    const nb::object value = item[1];
    PyObject* function = function_bound_to(model, value);
    attributes[item[0]] = function != nullptr ? own(PyMethod_New(function, wrapper.ptr())) : value;
  }
}

bool are_of_one_class(const Spec& one, const Spec& other) {
  const nb::handle first = wrapper_of(one);
  const nb::handle second = wrapper_of(other);
  const nb::list items(first.attr("__dict__").attr("items")());
  const nb::object theirs = second.attr("__dict__");
  if (!first.type().is(second.type()) || items.size() != nb::len(theirs)) return false;
  for (const nb::handle item : items) {
    const nb::object value = item[1];
    const nb::object match = find_in_dict(theirs, nb::object(item[0]));
    if (!match.is_valid()) return false;
    const PyObject* function = function_bound_to(first, value);
    if (function != nullptr ? function != function_bound_to(second, match)
                            : !as_object(value).equals(as_object(match)))
      return false;
  }
  return true;
}

}  // namespace

Tensor exact_tensor(nb::handle object) {
  if (is_tensor(object)) return as_tensor(object);
  // NumPy would make reals of such integers, or give them a type that torch does not know.
  const nb::object array = numpy_module().attr("array")(
      object, width_of(object, 0) == Width::Unsigned ? nb::object(nb::str("uint64")) : nb::none());
  if (!is_numeric_array(array)) fail(ErrorKind::Type, "expected numbers, got ", type_of(object));
  return array_to_tensor(array);
}

Value value_for(const Spec& spec, nb::handle object, Purpose purpose) {
  if (is_container(object) || (is_tensor(object) && spec.class_name() != "NonTensor"))
    return as_value(object);
  if (spec.class_name() == "NonTensor" || (spec.class_name() == "Choice" && !spec.dtype()))
    return non_tensor(as_object(object));
  const auto* composite = dynamic_cast<const Composite*>(&spec);
  if (composite == nullptr) return exact_tensor(object);
  if (!is_mapping(object)) return as_value(object);
  nb::dict entries;
  for (const nb::handle item : object.attr("items")()) {
    const Ref<Spec>* found = composite->find(as_path(item[0]));
    const Ref<Spec> entry = found != nullptr ? *found : Ref<Spec>();
    const nb::object given = item[1];
    if (!entry) {
      entries[item[0]] = given;
    } else if (purpose == Purpose::Encoding && entry->overrides(SpecMethod::Encode)) {
      entries[item[0]] = to_python(non_tensor(as_object(given)));
    } else {
      entries[item[0]] = to_python(value_for(*entry, given, purpose));
    }
  }
  return from_mapping(entries);
}

bool overrides(const Spec& spec, nb::handle name) {
  static const PyTypeObject* compiled =
      Py_TYPE(_PyType_Lookup(spec_type.get(), interned("__repr__").ptr()));
  const nb::handle wrapper = wrapper_of(spec);
  if (!wrapper.is_valid()) return false;
  PyObject* found = _PyType_Lookup(Py_TYPE(wrapper.ptr()), name.ptr());
  PyObject* attributes = as_wrapper(wrapper).dict;
  // What TensorSpec itself has in the place of a compiled method is its trace stub.
  return (found != nullptr && Py_TYPE(found) != compiled &&
          found != _PyType_Lookup(spec_type.get(), name.ptr())) ||
         (attributes != nullptr && PyDict_Contains(attributes, name.ptr()) != 0);
}

void install_spec_host() {
  spec_host = {.overrides = overrides_method,
               .call = call_override,
               .inherit = inherit,
               .are_of_one_class = are_of_one_class};
}

}  // namespace tensorgrove::python
