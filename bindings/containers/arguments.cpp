#include "containers/arguments.h"

#include "runtime/functions.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove::python {
namespace {

void add_target(leaf::Destination& destination, nb::handle target) {
  if (!target.is_valid() || target.is_none()) return;
  if (is_dtype(target)) {
    destination.dtype = as_dtype(target);
  } else if (is_tensor(target)) {
    destination.device = as_tensor(target).device();
    destination.dtype = as_tensor(target).scalar_type();
  } else if (is_container(target)) {
    destination.device = as_container(target)->header.device;
    destination.dtype = common_dtype(as_container(target));
  } else if (PyBool_Check(target.ptr())) {
    destination.non_blocking = target.ptr() == Py_True;
  } else {
    destination.device = as_device(target);
  }
}

}  // namespace

nb::handle Options::take(const char* name) {
  if (kwargs_.empty()) return {};
  taken_.emplace_back(name);
  return PyDict_GetItemString(kwargs_.ptr(), name);
}

nb::handle Options::given(const char* name) {
  const nb::handle value = take(name);
  return value.is_valid() && !value.is_none() ? value : nb::handle();
}

bool Options::flag(const char* name, bool fallback) {
  const nb::handle value = given(name);
  return value.is_valid() ? is_true(value) : fallback;
}

void Options::finish() const {
  for (const auto [key, value] : kwargs_) {
    if (std::ranges::count(taken_, as_string(key)) > 0) continue;
    nb::list known;
    for (const std::string_view name : taken_) known.append(nb::str(name.data(), name.size()));
    fail_keyword(op_, key, known);
  }
}

LeafTest as_leaf_test(nb::handle is_leaf) {
  if (!is_leaf.is_valid() || is_leaf.is_none()) return {};
  return [is_leaf](const Value& value) { return is_true(is_leaf(class_of(value))); };
}

leaf::Destination as_destination(const nb::args& args, Options& options) {
  leaf::Destination destination;
  for (const nb::handle target : args) add_target(destination, target);
  for (const char* name : {"other", "tensor", "device", "dtype", "non_blocking"})
    add_target(destination, options.take(name));
  return destination;
}

leaf::Destination as_destination(const nb::args& args, const nb::kwargs& kwargs) {
  Options options("to", kwargs);
  const leaf::Destination destination = as_destination(args, options);
  options.finish();
  return destination;
}

at::Scalar as_scalar(nb::handle object) {
  if (const std::optional<at::Scalar> number = as_number(object)) return *number;
  if (!is_tensor(object)) fail(ErrorKind::Type, "expected a number, got ", type_of(object));
  return as_tensor(object).item();
}

nb::object as_tuple(const Path& path) {
  return path.size() == 1 ? nb::make_tuple(to_python(path)) : to_python(path);
}

}  // namespace tensorgrove::python
