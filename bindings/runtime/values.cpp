#include "runtime/values.h"

#include <c10/core/DefaultDtype.h>

#include <algorithm>

#include "runtime/container.h"
#include "runtime/convert.h"
#include "runtime/default_device.h"
#include "runtime/host.h"
#include "runtime/numpy_api.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/settings.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

/// The entry that a value will be written into or combined with, which decides its precision.
struct Target {
  /// An entry or a container; undefined if the value is to be stored as it is.
  Value value;
  /// Whether the value is an operand of arithmetic, where a wider dtype would change the result's.
  bool is_operand = false;

  Target below(nb::handle key) const {
    if (!value.is_nested()) return {};
    return {.value = target_at(value.node(), as_path(key)), .is_operand = is_operand};
  }

  /// A complex number is non-tensor data, unless it is written into a tensor.
  bool takes_complex(nb::handle object) const {
    return value.is_tensor() && PyComplex_Check(object.ptr());
  }

  /// Where to make a tensor of Python's numbers. Nothing if no default device is set.
  std::optional<at::Device> device(bool is_list) const {
    const std::optional<at::Device> usual = NumbersFor::device();
    if (!usual || !value.is_tensor()) return usual;
    return is_operand && is_list ? value.tensor().device() : at::Device(at::kCPU);
  }

  /// Whether Python floats must be converted as float64. Lists always are for a write, because
  /// `torch.tensor` would overflow without an error, where the conversion of one number raises.
  bool wants_double(bool is_list) const {
    if (!value.is_tensor()) return value.is_nested() && !is_operand;
    const at::ScalarType dtype = value.tensor().scalar_type();
    if (is_operand) return c10::toRealValueType(dtype) == at::kDouble;
    return is_list || dtype != c10::get_default_dtype_as_scalartype();
  }
};

Value convert(nb::handle object, size_t depth, const Target& target = {});

void check_depth(size_t depth) {
  if (depth > kMaxDepth)
    fail(ErrorKind::Value, "the value nests deeper than the limit of ", kMaxDepth,
         " levels, or contains itself");
}

bool is_plain_number(nb::handle object) {
  return PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr());
}

bool is_sequence(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

/// A container to take entries from. For a store it is a writable copy in memory.
TensorDict entries_to_take(nb::handle container) {
  TensorDict td = as_container(container);
  return td->is_store() ? as_store(td).read(Path(), Copy::Writable) : td;
}

TensorDict convert_mapping(nb::handle mapping, Header&& header, size_t depth,
                           const Target& target = {}) {
  if (is_container(mapping))
    return make_tensordict(entries_of("TensorDict", entries_to_take(mapping)), {},
                           std::move(header));
  const NumbersFor numbers(header.device);
  Entries entries;
  // The items from the first tuple key on. They are set in order, since one may replace another.
  std::vector<Item> in_order;
  const auto add = [&](const nb::object& key, const nb::object& item) {
    Value value = !target.value.defined() || is_tensor(item)
                      ? convert(item, depth + 1)
                      : convert(item, depth + 1, target.below(key));
    if (!in_order.empty() || !PyUnicode_Check(key.ptr()))
      return in_order.push_back({.path = as_path(key), .value = std::move(value)});
    entries.put(as_key(key), std::move(value));
  };
  if (PyDict_CheckExact(mapping.ptr())) {
#ifdef Py_GIL_DISABLED
    const nb::object unshared = own(PyDict_Copy(mapping.ptr()));
    mapping = unshared;
#endif
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(mapping.ptr(), &at, &key, &value) != 0;)
      add(nb::borrow(key), nb::borrow(value));
  } else {
    for (const nb::handle item : mapping.attr("items")()) add(item[0], item[1]);
  }
  return make_tensordict(std::move(entries), in_order, std::move(header));
}

Value convert_array(nb::handle array, size_t depth) {
  if (is_numeric_array(array)) return array_to_tensor(array);
  const nb::object fields = array.attr("dtype").attr("names");
  if (fields.is_none()) return non_tensor(as_object(array));
  nb::dict columns;
  for (const nb::handle name : fields) columns[name] = array[name];
  return convert_mapping(columns, {.batch = as_shape(array.attr("shape"))}, depth);
}

/// The shape of nested sequences, as deep as their lengths agree, and the items at that depth.
struct Grid {
  c10::DimVector sizes;
  std::vector<nb::object> items;
};

Grid as_grid(nb::handle sequence, bool (*is_row)(nb::handle)) {
  // The depth is first checked along the first items, because the loop below would double its work
  // at each level of a list that contains itself twice.
  size_t depth = 0;
  for (nb::object row = nb::borrow(sequence); is_row(row) && nb::len(row) > 0; row = row[0])
    check_depth(++depth);
  Grid grid{.items = {nb::borrow(sequence)}};
  while (!grid.items.empty() && std::ranges::all_of(grid.items, is_row)) {
    check_depth(grid.sizes.size());
    const size_t length = nb::len(grid.items.front());
    std::vector<nb::object> below;
    for (const nb::object& row : grid.items) {
      const nb::tuple items(row);
      if (items.size() != length) return grid;
      for (const nb::handle item : items) below.push_back(nb::borrow(item));
    }
    grid.sizes.push_back(static_cast<int64_t>(length));
    grid.items = std::move(below);
  }
  return grid;
}

Value convert_sequence(nb::handle sequence, size_t depth, const Target& target) {
  const bool is_list = PyList_Check(sequence.ptr());
  const Grid grid = as_grid(sequence, is_sequence);
  const auto all_are = [&](auto test) { return std::ranges::all_of(grid.items, test); };
  if (all_are(is_plain_number)) {
    const auto is_integer = [](nb::handle item) { return PyLong_Check(item.ptr()) != 0; };
    const bool is_double = target.wants_double(/*is_list=*/true) && !all_are(is_integer);
    // As in tensordict, a tuple goes through NumPy, so its floats stay double.
    const nb::object data =
        is_list || is_double ? nb::borrow(sequence) : numpy_module().attr("asarray")(sequence);
    const std::optional<at::Device> device = target.device(/*is_list=*/true);
    if (!is_double && !device) return as_tensor(torch_module().attr("tensor")(data));
    return as_tensor(torch_module().attr("tensor")(
        data, nb::arg("dtype") = is_double ? to_python(at::kDouble) : nb::none(),
        nb::arg("device") = device ? to_python(*device) : nb::none()));
  }
  if (all_are([&](nb::handle item) {
        return is_tensor(item) || is_numeric_array(item) || is_numpy_number(item) ||
               is_plain_number(item) || target.takes_complex(item);
      })) {
    std::vector<Tensor> parts;
    parts.reserve(grid.items.size());
    for (const nb::object& item : grid.items)
      parts.push_back(convert(item, depth + 1, target).tensor());
    // Numbers go where the first tensor or array is.
    const auto first = std::ranges::find_if_not(grid.items, is_plain_number) - grid.items.begin();
    for (size_t at = 0; at < parts.size(); ++at) {
      if (!is_plain_number(grid.items[at]) || parts[at].device() == parts[first].device()) continue;
      const NumbersFor numbers(parts[first].device());
      parts[at] = convert(grid.items[at], depth + 1, target).tensor().to(parts[first].device());
    }
    return leaf::join(leaf::Router(), parts, 0, leaf::Joining::Stack).unflatten(0, grid.sizes);
  }
  if (!is_list || !settings.list_to_stack) return non_tensor(as_object(sequence));
  if (all_are(is_container)) {
    std::vector<TensorDict> parts;
    for (const nb::handle item : nb::tuple(sequence))
      parts.push_back(convert(item, depth + 1).node());
    return maybe_dense_stack(parts);
  }
  return as_objects(sequence);
}

Value convert(nb::handle object, size_t depth, const Target& target) {
  if (is_tensor(object)) return as_tensor(object);
  if (is_container(object)) return as_container(object);
  check_depth(depth);
  if (PyDict_Check(object.ptr())) return convert_mapping(object, {}, depth, target);
  if (PyUnicode_Check(object.ptr()) || object.is_none()) return non_tensor(as_object(object));
  if (is_array(object)) return convert_array(object, depth);
  if (is_numpy_number(object)) return array_to_tensor(numpy_module().attr("asarray")(object));
  if (is_plain_number(object) || target.takes_complex(object)) {
    const at::Scalar number = as_number(object).value_or(0);
    const bool is_rounded = number.isFloatingPoint() && !target.wants_double(/*is_list=*/false);
    const at::ScalarType dtype =
        is_rounded ? c10::get_default_dtype_as_scalartype() : number.type();
    return aten::scalar_tensor(number,
                               at::TensorOptions(dtype).device(target.device(/*is_list=*/false)));
  }
  if (is_sequence(object)) return convert_sequence(object, depth, target);
  if (is_mapping(object)) return convert_mapping(object, {}, depth, target);
  return non_tensor(as_object(object));
}

}  // namespace

bool is_mapping(nb::handle object) {
  if (PyDict_Check(object.ptr())) return true;
  static const nb::handle mapping =
      nb::object(nb::module_::import_("collections.abc").attr("Mapping")).release();
  return !is_container(object) && nb::isinstance(object, mapping);
}

TensorDict as_objects(nb::handle object) {
  if (!PyList_Check(object.ptr())) return non_tensor(as_object(object));
  // Only lists are dimensions here: a tuple among non-tensor values is one value.
  const Grid cells = as_grid(object, [](nb::handle row) { return PyList_Check(row.ptr()) != 0; });
  std::vector<Object> objects;
  objects.reserve(cells.items.size());
  for (const nb::object& item : cells.items)
    objects.push_back(as_object(is_non_tensor(item) ? plain_objects(as_container(item)) : item));
  return non_tensor(ObjectArray(std::move(objects), cells.sizes));
}

Value as_value(nb::handle object) { return convert(object, 0); }

TensorDict from_mapping(nb::handle mapping, Header header) {
  return convert_mapping(mapping, std::move(header), 0);
}

Value as_value_for(const Value& target, nb::handle object) {
  return convert(object, 0, {.value = target});
}

TensorDict as_source(const char* op, nb::handle object, const TensorDict& target) {
  if (is_container(object)) return entries_to_take(object);
  if (!is_mapping(object))
    fail(ErrorKind::Type, op, ": expected a tensordict or a dict, got ", type_of(object));
  return convert_mapping(object, {}, 0, {.value = target});
}

TensorDict as_operand_for(const TensorDict& td, nb::handle mapping) {
  return convert_mapping(mapping, {}, 0, {.value = td, .is_operand = true});
}

Value target_at(const TensorDict& td, PathRef path) {
  if (path.empty()) return td;
  if (td->is_store()) return target_at(outlined(td), path);
  if (!td->is_lazy()) {
    const Value* found = td->find(path.front());
    if (found == nullptr || path.size() == 1) return found != nullptr ? *found : Value();
    return found->is_nested() ? target_at(found->node(), path.slice(1)) : Value();
  }
  // Members may differ. Of their tensors, one that needs float64 is chosen. Their nested containers
  // are all kept, in a lazy stack.
  Value chosen;
  std::vector<TensorDict> nested;
  const auto members = td->members();
  for (const TensorDict& member : members->list) {
    Value own = target_at(member, path);
    if (own.is_nested()) nested.push_back(own.node());
    if (own.is_tensor() && !Target{.value = chosen}.wants_double(/*is_list=*/false))
      chosen = std::move(own);
  }
  if (nested.empty()) return chosen;
  TensorDict all = make_node({});
  all->set_members({.list = std::move(nested)});
  return all;
}

}  // namespace tensorgrove::python
