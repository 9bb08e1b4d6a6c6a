#include "runtime/container.h"

#include "runtime/fields.h"
#include "runtime/host.h"
#include "runtime/row_list.h"
#include "runtime/store.h"

namespace tensorgrove::python {

Type container_type;

namespace {

struct Classes {
  nb::handle dense = registered_class("TensorDict");
  nb::handle lazy = registered_class("LazyStackedTensorDict");
  nb::handle stored = registered_class("Stored");
  nb::handle non_tensor = registered_class("NonTensorLeaf");
  nb::handle shared_value = registered_class("NonTensorData");
  nb::handle stack = registered_class("NonTensorStack");
};

const Classes& classes() {
  static const Classes all;
  return all;
}

bool is_subclass(nb::handle type, nb::handle base) {
  return PyType_IsSubtype(reinterpret_cast<PyTypeObject*>(type.ptr()),
                          reinterpret_cast<PyTypeObject*>(base.ptr())) != 0;
}

/// Gives a node to an instance that `object.__new__` made.
void create_node(nb::handle self) {
  const nb::handle type = self.type();
  Header header{.tag = as_tag(type)};
  const bool is_leaf = !type.is(classes().dense) && is_subclass(type, classes().non_tensor);
  attach(self, *(is_leaf ? non_tensor(Object(), std::move(header)) : make_node(std::move(header))));
}

/// An instance of `Stored` has no node of its own. This gives a new store node for a
/// `StoredTensorDict`, and else the node of the container that it wraps.
TensorDict node_of_stored(nb::handle stored) {
  if (nb::hasattr(stored.type(), "_commit")) return store_node(stored);
  const nb::object contents = stored.attr("_snapshot")();
  if (is_subclass(contents.type(), classes().stored))
    fail(ErrorKind::Type, "the contents of a ", type_of(stored), " must be in memory");
  return as_container(contents);
}

bool is_store_object(const TensorDict& td) { return td->is_store() && !as_store(td).is_held(); }

nb::handle class_of_node(const TensorDict& td) {
  const nb::handle tag = static_cast<PyObject*>(td->header.tag.hosted());
  if (td->kind() != Node::Kind::NonTensor) {
    if (tag.is_valid()) return tag;
    return td->is_lazy() ? classes().lazy : classes().dense;
  }
  const bool is_stack = as_non_tensor(td).is_stack();
  if (tag.is_valid() && is_subclass(tag, classes().stack) == is_stack) return tag;
  return is_stack ? classes().stack : classes().shared_value;
}

bool needs_post_init(const TensorDict& td) {
  const ClassSchema* schema = td->kind() == Node::Kind::Dense ? schema_of(td->header.tag) : nullptr;
  return schema != nullptr && schema->reruns && !td->entries().empty();
}

/// Lists the nodes in `td` that have no wrapper yet, and whose classes must run `__post_init__`.
void find_rebuilt(const TensorDict& td, std::vector<TensorDict>& found, size_t depth) {
  td->for_each_child([&](const TensorDict& child) {
    if (child->wrapper() != nullptr || depth > 2 * kMaxDepth) return;
    find_rebuilt(child, found, depth + 1);
    if (needs_post_init(child)) found.push_back(child);
  });
}

/// The wrapper of a new result, after tensorclasses in it have run their `__post_init__`.
nb::object wrap_result(const TensorDict& td) {
  nb::object self = wrapped(td);
  std::vector<TensorDict> rebuilt;
  find_rebuilt(td, rebuilt, 0);
  for (const TensorDict& child : rebuilt) {
    if (child->wrapper() == nullptr) wrapped(child).attr("_after_rebuild")();
  }
  if (needs_post_init(td)) self.attr("_after_rebuild")();
  return self;
}

nb::object nested_lists(c10::ArrayRef<Object> items, c10::IntArrayRef sizes) {
  if (sizes.empty()) return to_python(items.front());
  nb::list list;
  const size_t row_length = sizes[0] > 0 ? items.size() / sizes[0] : 0;
  for (int64_t i = 0; i < sizes[0]; ++i)
    list.append(nested_lists(items.slice(i * row_length, row_length), sizes.slice(1)));
  return list;
}

}  // namespace

TensorDict as_container(nb::handle object) {
  if (!is_container(object)) fail(ErrorKind::Type, "expected a tensordict, got ", type_of(object));
  if (as_wrapper(object).target == nullptr) {
    if (!object.type().is(classes().dense) && is_subclass(object.type(), classes().stored))
      return node_of_stored(object);
    create_node(object);
  }
  // The node shares the reference count of its wrapper, which can be raised here, under the GIL.
  return TensorDict(Ref<Node>::adopt(static_cast<Node*>(as_wrapper(object.inc_ref()).target)));
}

void make_alias(nb::handle self, nb::handle owner) {
  const TensorDict source = as_container(owner);
  if (as_wrapper(self).target != nullptr || source->kind() != Node::Kind::Dense ||
      is_subclass(self.type(), classes().non_tensor) || is_subclass(self.type(), classes().stored))
    fail(ErrorKind::Type, "only a new tensordict can become an alias of a dense one");
  attach(self, *make_ref<Node>(*source, as_tag(self.type())));
}

Object as_tag(nb::handle cls) {
  if (cls.is_none()) return {};
  if (!PyType_Check(cls.ptr()) || !is_subclass(cls, container_type.handle()))
    fail(ErrorKind::Type, "expected a container class, got ", nb::repr(cls).c_str());
  const Classes& known = classes();
  const bool is_builtin = cls.is(known.dense) || cls.is(known.lazy) || cls.is(known.shared_value) ||
                          cls.is(known.stack);
  return is_builtin ? Object() : as_object(cls);
}

nb::object wrapped(const TensorDict& td) {
  if (is_store_object(td)) return store_object(td);
  return td->wrapper() != nullptr ? to_python(td) : new_wrapper(class_of_node(td), *TensorDict(td));
}

nb::object to_python(const TensorDict& td) {
  if (!td.defined()) return nb::none();
  void* wrapper = td->wrapper();
  if (wrapper == nullptr) return wrap_result(td);
  nb::object self = nb::borrow(static_cast<PyObject*>(wrapper));
  // A write to one row turns NonTensorData into a NonTensorStack, so the class may have to change.
  if (td->kind() == Node::Kind::NonTensor && !self.type().is(class_of_node(td)))
    self.attr("__class__") = class_of_node(td);
  return self;
}

nb::object to_python(const Value& value) {
  return value.is_node() ? to_python(value.node()) : to_python(value.tensor());
}

nb::object unwrapped(const Value& value) {
  if (!value.is_non_tensor()) return to_python(value);
  const bool is_stack = as_non_tensor(value.node()).is_stack();
  return is_stack ? row_list(value.node()) : plain_objects(value.node());
}

nb::object plain_objects(const TensorDict& td) {
  const NonTensorNode& leaf = as_non_tensor(td);
  return leaf.is_stack() ? to_lists(leaf.array()) : to_python(leaf.front());
}

nb::object to_lists(const ObjectArray& array) {
  if (array.layout().sizes.size() > kMaxDepth)
    fail(ErrorKind::Value, "non-tensor data with more than ", kMaxDepth,
         " batch dimensions cannot become lists");
  return nested_lists(array.items(), array.layout().sizes);
}

nb::object class_of(const Value& value) {
  return nb::borrow(value.is_node() ? class_of_node(value.node()) : to_python(value).type());
}

}  // namespace tensorgrove::python
