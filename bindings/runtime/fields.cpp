#include "runtime/fields.h"

#include "runtime/casters.h"
#include "runtime/default_device.h"
#include "tensorgrove/core/settings.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

PyObject* schema_attribute = nullptr;
nb::handle schema_type;

/// Whether the first item of nested lists is a tensor or a container.
bool holds_tensors_or_containers(nb::handle lists) {
  nb::object list = nb::borrow(lists);
  for (size_t depth = 0; depth < kMaxDepth && PyList_Check(list.ptr()) && nb::len(list) > 0;
       ++depth)
    list = own(PySequence_GetItem(list.ptr(), 0));
  return is_tensor(list) || is_container(list);
}

/// Nested lazy stacks over the batch dimensions from `dim` to `depth`. Each member holds one item
/// of the nested lists `items` under `key`.
TensorDict stack_of_items(const TensorDict& td, const Key& key, nb::handle items, size_t dim,
                          size_t depth) {
  if (dim == depth || !PyList_Check(items.ptr()))
    return set(make_node({.batch = to_shape(ShapeRef(td.batch_size()).slice(dim))}), key,
               as_value(items));
  std::vector<TensorDict> rows;
  for (const nb::handle item : nb::tuple(items))
    rows.push_back(stack_of_items(td, key, item, dim + 1, depth));
  return lazy_stack(rows);
}

}  // namespace

void install_schema(nb::module_& module) {
  schema_attribute = interned("__tensorgrove_schema__").ptr();
  schema_type =
      nb::class_<ClassSchema>(module, "Schema",
                              "What a class of containers promises about its instances.",
                              nb::is_final())
          .def(
              "__init__",
              [](ClassSchema* self, const std::vector<std::string>& fields, bool closed, bool casts,
                 bool converts, bool reruns, bool is_metadata,
                 const std::vector<std::string>& numbers, const std::vector<std::string>& hidden) {
                new (self) ClassSchema{{.fields = {fields.begin(), fields.end()},
                                        .hidden = {hidden.begin(), hidden.end()},
                                        .closed = closed,
                                        .is_metadata = is_metadata},
                                       casts,
                                       {numbers.begin(), numbers.end()},
                                       converts,
                                       reruns};
              },
              nb::arg("fields"), nb::arg("closed"), nb::arg("casts") = true,
              nb::arg("converts") = false, nb::arg("reruns") = false,
              nb::arg("is_metadata") = false, nb::arg("numbers") = nb::tuple(),
              nb::arg("hidden") = nb::tuple());
}

const ClassSchema* schema_of(nb::handle cls) {
  if (!PyType_Check(cls.ptr())) return nullptr;
  const nb::handle found =
      _PyType_Lookup(reinterpret_cast<PyTypeObject*>(cls.ptr()), schema_attribute);
  return found.is_valid() && found.type().is(schema_type) && nb::inst_ready(found)
             ? nb::inst_ptr<ClassSchema>(found)
             : nullptr;
}

Value as_field(const Header& header, const Key& key, nb::handle object) {
  const NumbersFor numbers(header.device);
  const ClassSchema* schema = schema_of(header.tag);
  if (schema == nullptr || object.is_none() || (!schema->converts && is_tensor(object)))
    return as_value(object);
  const bool closed = schema->closed;
  const bool is_number = PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr());
  const bool casts = schema->casts && !(is_number && !header.batch.empty() &&
                                        std::ranges::count(schema->numbers, key) > 0);
  nb::object value = nb::borrow(object);
  if (schema->converts && schema->has(key))
    value = to_python(header.tag).attr("_convert_field")(to_python(key), object);
  if (is_tensor(value) || is_container(value)) return as_value(value);
  if (!casts && PyList_Check(value.ptr()) && settings.list_to_stack)
    return holds_tensors_or_containers(value) ? as_value(value) : as_objects(value);
  return !casts || (closed && (is_mapping(value) || PyTuple_Check(value.ptr())))
             ? non_tensor(as_object(value))
             : as_value(value);
}

TensorDict store(const TensorDict& td, const Path& path, nb::handle object, bool inplace) {
  if (!inplace && !td->header.tag && is_tensor(object)) return set(td, path, as_tensor(object));
  const NumbersFor numbers(td->header.device);
  const bool needs_no_parent = path.size() == 1 || is_container(object) || is_tensor(object);
  const TensorDict parent = needs_no_parent ? td : td.get(Path(path.parent())).node();
  if (parent.defined() && parent->is_lazy() && PyList_Check(object.ptr()) &&
      settings.list_to_stack && holds_tensors_or_containers(object)) {
    update(parent, stack_of_items(parent, path.back(), object, 0, parent.dim()),
           {.inplace = inplace, .is_leaf = [](const Value&) { return true; }});
    return td;
  }
  const bool uses_parent = parent.defined() && (path.size() == 1 || !needs_no_parent);
  Value value = uses_parent ? as_field(parent->header, path.back(), object) : as_value(object);
  if (!inplace) return set(td, path, std::move(value));
  const bool is_non_tensor_write = value.is_non_tensor() && !target_at(td, path).is_tensor();
  const bool has_numbers = !is_non_tensor_write && !is_tensor(object) && !is_container(object);
  if (has_numbers &&
      (value.is_tensor() || !uses_parent || schema_of(parent->header.tag) == nullptr))
    value = as_value_for(target_at(td, path), object);
  return set_or_write(td, path, value);
}

}  // namespace tensorgrove::python
