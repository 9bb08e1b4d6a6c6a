#include "runtime/object_codec.h"

#include <cmath>

#include "runtime/casters.h"
#include "tensorgrove/storage/object_codec.h"

namespace tensorgrove::python {
namespace {

using storage::Json;

std::optional<std::string> as_utf8(nb::handle text) {
  if (!PyUnicode_CheckExact(text.ptr())) return std::nullopt;
  Py_ssize_t size = 0;
  if (const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size))
    return std::string(bytes, size);
  PyErr_Clear();
  return std::nullopt;
}

Json::Number as_number_text(nb::handle number) {
  const double value = PyFloat_Check(number.ptr()) ? PyFloat_AS_DOUBLE(number.ptr()) : 0;
  if (std::isfinite(value)) return {nb::repr(number).c_str()};
  return {std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity"};
}

/// Our JSON can mark tuples, but its text must be valid UTF-8. Python's `json` module loses tuples,
/// but takes any str. That dialect only tests a value, so its strings are not copied.
enum class Dialect : uint8_t { Ours, Python };

/// Only exact types count: JSON would turn a subclass into its base.
std::optional<Json> as_json(nb::handle value, size_t depth, Dialect dialect) {
  PyObject* object = value.ptr();
  if (value.is_none()) return Json();
  if (PyBool_Check(object)) return Json(object == Py_True);
  if (PyLong_CheckExact(object) || PyFloat_CheckExact(object)) return as_number_text(value);
  if (dialect == Dialect::Python && PyUnicode_CheckExact(object)) return Json();
  if (std::optional<std::string> text = as_utf8(value)) return *std::move(text);
  if (depth > kMaxDepth) return std::nullopt;
  if (PyList_CheckExact(object) || (dialect == Dialect::Ours && PyTuple_CheckExact(object))) {
    Json::Array items;
    items.is_tuple = PyTuple_CheckExact(object);
    for (const nb::handle item : nb::tuple(value)) {
      std::optional<Json> part = as_json(item, depth + 1, dialect);
      if (!part) return std::nullopt;
      items.push_back(*std::move(part));
    }
    return Json(std::move(items));
  }
  if (!PyDict_CheckExact(object)) return std::nullopt;
  Json::Members members;
  for (const auto [key, item] : nb::steal<nb::dict>(own(PyDict_Copy(object)).release())) {
    std::optional<std::string> name =
        dialect == Dialect::Python && PyUnicode_CheckExact(key.ptr()) ? "" : as_utf8(key);
    std::optional<Json> part = as_json(item, depth + 1, dialect);
    if (!name || !part) return std::nullopt;
    members.emplace_back(*std::move(name), *std::move(part));
  }
  return Json(std::move(members));
}

nb::object decoded(const std::string& text) {
  return own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogatepass"));
}

nb::object as_python(const Json& value) {
  if (const auto* text = value.find<std::string>()) return decoded(*text);
  if (const auto* number = value.find<Json::Number>()) {
    const bool is_integer = number->text.find_first_not_of("-0123456789") == std::string::npos;
    return own(is_integer ? PyLong_FromString(number->text.c_str(), nullptr, 10)
                          : PyFloat_FromString(decoded(number->text).ptr()));
  }
  if (const auto* items = value.find<Json::Array>()) {
    nb::list list;
    for (const Json& item : *items) list.append(as_python(item));
    return items->is_tuple ? nb::object(nb::tuple(list)) : list;
  }
  if (const auto* members = value.find<Json::Members>()) {
    nb::dict dict;
    for (const auto& [name, member] : *members) dict[decoded(name)] = as_python(member);
    return dict;
  }
  return value.is_null() ? nb::none() : nb::object(nb::bool_(value.flag()));
}

nb::object python_helper(const char* name) {
  return nb::module_::import_("tensorgrove._tensorclass._objects").attr(name);
}

nb::object unpickled(storage::Bytes bytes) {
  try {
    return nb::module_::import_("pickle").attr("loads")(nb::bytes(bytes.data(), bytes.size()));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    fail(ErrorKind::Value,
         "the pickle beside it cannot be read: ", nb::repr(error.value()).c_str());
  }
}

class PythonCodec final : public storage::ObjectCodec {
 public:
  std::optional<Json> to_json(const Object& object) const override {
    return object.hosted() != nullptr ? as_json(to_python(object), 0, Dialect::Ours)
                                      : ObjectCodec::to_json(object);
  }

  Object from_json(const Json& value) const override { return as_object(as_python(value)); }

  std::optional<std::vector<Object>> items_of(const Object& object) const override {
    const nb::object list = to_python(object);
    if (!PyList_CheckExact(list.ptr())) return std::nullopt;
    return as_object_list(list);
  }

  std::string pickle(const TensorDict& non_tensor) const override {
    nb::object value = plain_objects(non_tensor);
    if (!as_non_tensor(non_tensor).is_stack())
      value = own(Py_BuildValue("{sO}", "data", value.ptr()));
    const nb::bytes bytes(nb::module_::import_("cloudpickle").attr("dumps")(value));
    return {bytes.c_str(), bytes.size()};
  }

  Object unpickle(storage::Bytes bytes) const override { return as_object(unpickled(bytes)); }

  Fields unpickle_fields(storage::Bytes bytes) const override {
    const nb::object mapping = unpickled(bytes);
    if (!PyDict_Check(mapping.ptr())) fail(ErrorKind::Value, "the pickle beside it holds no dict");
    Fields fields;
    for (const auto [name, value] : nb::borrow<nb::dict>(mapping))
      fields.emplace_back(as_string(name), as_object(value));
    return fields;
  }

  std::string name_of_class(const Object& tag) const override {
    return tag.hosted() != nullptr ? as_string(python_helper("name_of_class")(to_python(tag)))
                                   : tag.class_name();
  }

  Object find_class(const std::string& name, c10::ArrayRef<Key> fields) const override {
    const std::vector<Path> keys(fields.begin(), fields.end());
    return as_tag(python_helper("find_class")(decoded(name), keys));
  }

  Object metadata_class() const override { return as_tag(registered_class("MetaData")); }

  Tensor unbatched(const Tensor& tensor, ShapeRef batch) const override {
    return as_tensor(python_helper("UnbatchedTensor")(to_python(tensor), to_python(batch)));
  }

  void blocking(c10::function_ref<void()> work) const override {
    std::optional<nb::gil_scoped_release> released;
    if (PyGILState_Check() != 0) released.emplace();
    work();
  }

  void check_interrupt() const override {
    const nb::gil_scoped_acquire held;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
};

}  // namespace

bool survives_json(nb::handle value) { return as_json(value, 0, Dialect::Python).has_value(); }

void install_codec() {
  static const PythonCodec codec;
  storage::set_codec(codec);
}

}  // namespace tensorgrove::python
