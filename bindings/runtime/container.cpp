#include "runtime/container.h"

#include <array>

#include "runtime/convert.h"
#include "runtime/errors.h"
#include "runtime/host.h"
#include "tensorgrove/core/non_tensor.h"

namespace tensorgrove::python {

Type container_type;

namespace {

struct Classes {
  nb::handle dense = registered_class("TensorDict");
  nb::handle shared_value = registered_class("NonTensorData");
  nb::handle stack = registered_class("NonTensorStack");
};

const Classes& classes() {
  static const Classes all;
  return all;
}

bool derives(nb::handle type, nb::handle base) {
  return PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()),
                          reinterpret_cast<PyTypeObject*>(base.ptr())) != 0;
}

/// Gives a node to an instance that `object.__new__` made.
void create_node(nb::handle self) {
  const nb::handle type = self.type();
  const Classes& known = classes();
  const bool is_builtin =
      type.is(known.dense) || type.is(known.shared_value) || type.is(known.stack);
  Header header{.tag = is_builtin ? Object() : as_object(type)};
  const bool is_leaf =
      !type.is(known.dense) && (derives(type, known.shared_value) || derives(type, known.stack));
  attach(self, *(is_leaf ? non_tensor(Object(), std::move(header)) : make_node(std::move(header))));
}

nb::handle class_of_node(const TensorDict& td) {
  if (void* tag = td->header.tag.hosted()) return static_cast<PyObject*>(tag);
  if (td->kind() == Node::Kind::Dense) return classes().dense;
  return as_non_tensor(td).is_stack() ? classes().stack : classes().shared_value;
}

nb::object nested_lists(c10::ArrayRef<Object> items, c10::IntArrayRef sizes) {
  if (sizes.empty()) return to_python(items.front());
  nb::list list;
  const size_t run = sizes[0] > 0 ? items.size() / sizes[0] : 0;
  for (int64_t i = 0; i < sizes[0]; ++i)
    list.append(nested_lists(items.slice(i * run, run), sizes.slice(1)));
  return list;
}

// The raw state. torch.compile and pickle read and write these one at a time, in any order, so the
// setters check types only. Nothing else about a container may be a C getter: on an object that
// is being traced, Dynamo would read the stale real value.

nb::object get_entries(const TensorDict& td) {
  const Entries entries = td->entries();
  nb::dict dict;
  for (size_t i = 0; i < entries.size(); ++i)
    dict[to_python(entries.key(i))] = to_python(entries.value(i));
  return dict;
}

void set_entries(const TensorDict& td, nb::handle dict) {
  Entries entries;
  for (const auto [key, value] : nb::cast<nb::dict>(dict)) {
    entries.put(as_key(key),
                is_tensor(value) ? Value(as_tensor(value)) : Value(as_container(value)));
  }
  if (td->kind() == Node::Kind::Dense) td->replace(std::move(entries));
}

nb::object get_batch(const TensorDict& td) {
  return nb::tuple(nb::list(to_python(ShapeRef(td.batch_size()))));
}

void set_batch(const TensorDict& td, nb::handle batch) {
  Shape sizes = as_shape(batch);
  check_sizes("batch_size", sizes);
  td->header.batch = std::move(sizes);
  if (td->kind() == Node::Kind::NonTensor && concrete(td.batch_size()))
    as_non_tensor(td).set_array(as_non_tensor(td).array());
}

nb::object get_names(const TensorDict& td) {
  if (td->header.names.empty()) return nb::none();
  return nb::tuple(to_python(td->header.names.list(td.dim())));
}

void set_names(const TensorDict& td, nb::handle names) {
  td->header.names = names.is_none() ? Names() : Names(as_names(names));
}

nb::object get_device(const TensorDict& td) {
  const std::optional<at::Device> device = td->header.device;
  return device ? to_python(*device) : nb::none();
}

void set_device(const TensorDict& td, nb::handle device) {
  td->header.device = device.is_none() ? std::nullopt : std::optional(as_device(device));
}

nb::object get_locked(const TensorDict& td) { return nb::bool_(td->locked()); }

void set_locked(const TensorDict& td, nb::handle locked) {
  td->set_locked(locked.is(nb::bool_(true)));
}

/// None for a container; else a tuple of the one shared value, or a list of all in row-major order.
nb::object get_payload(const TensorDict& td) {
  if (td->kind() != Node::Kind::NonTensor) return nb::none();
  const NonTensorNode& leaf = as_non_tensor(td);
  if (!leaf.is_stack()) return nb::make_tuple(to_python(leaf.front()));
  const std::vector<Object> items = leaf.array().items();
  return nested_lists(items, std::ssize(items));
}

void set_payload(const TensorDict& td, nb::handle payload) {
  if (payload.is_none()) return;
  std::vector<Object> items;
  for (const nb::handle item : payload) items.push_back(as_object(item));
  if (PyTuple_Check(payload.ptr()) && items.size() == 1) {
    as_non_tensor(td).set_array(
        ObjectArray(items.front(), concrete(td.batch_size()).value_or(c10::IntArrayRef())));
  } else {
    as_non_tensor(td).set_array(ObjectArray(std::move(items), pinned(td.batch_size())));
  }
}

template <nb::object (*get)(const TensorDict&), void (*set)(const TensorDict&, nb::handle)>
PyGetSetDef raw_attribute(const char* name) {
  return {name,
          [](PyObject* self, void*) {
            return guarded<PyObject*>(nullptr,
                                      [=] { return get(as_container(self)).release().ptr(); });
          },
          [](PyObject* self, PyObject* value, void*) {
            return guarded(-1, [=] {
              if (value == nullptr) fail(ErrorKind::Type, "a container's state cannot be deleted");
              set(as_container(self), value);
              return 0;
            });
          },
          nullptr, nullptr};
}

}  // namespace

void install_container(nb::module_& module) {
  const std::array state{
      raw_attribute<get_entries, set_entries>("_entries"),
      raw_attribute<get_batch, set_batch>("_batch"),
      raw_attribute<get_names, set_names>("_names"),
      raw_attribute<get_device, set_device>("_device"),
      raw_attribute<get_locked, set_locked>("_locked"),
      raw_attribute<get_payload, set_payload>("_payload"),
  };
  container_type =
      Type(module, "Container", "The compiled methods of every tensor collection.", nullptr, state);
}

TensorDict as_container(nb::handle object) {
  if (!is_container(object)) fail(ErrorKind::Type, "expected a tensordict, got ", type_of(object));
  if (as_wrapper(object).target == nullptr) create_node(object);
  return TensorDict(Ref(static_cast<Node*>(as_wrapper(object).target)));
}

nb::object to_python(const TensorDict& td) {
  if (!td.defined()) return nb::none();
  void* wrapper = td->wrapper();
  if (wrapper == nullptr) return new_wrapper(class_of_node(td), *TensorDict(td));
  nb::object self = nb::borrow(static_cast<PyObject*>(wrapper));
  // A write to one row turns a shared value into a stack.
  if (td->kind() == Node::Kind::NonTensor && !self.type().is(class_of_node(td)))
    self.attr("__class__") = class_of_node(td);
  return self;
}

nb::object to_python(const Value& value) {
  return value.is_node() ? to_python(value.node()) : to_python(value.tensor());
}

nb::object unwrapped(const Value& value) {
  if (!value.is_non_tensor()) return to_python(value);
  const NonTensorNode& leaf = as_non_tensor(value.node());
  return leaf.is_stack() ? to_lists(leaf.array()) : to_python(leaf.front());
}

nb::object to_lists(const ObjectArray& array) {
  return nested_lists(array.items(), array.layout().sizes);
}

nb::object class_of(const Value& value) {
  return nb::borrow(value.is_node() ? class_of_node(value.node()) : to_python(value).type());
}

}  // namespace tensorgrove::python
