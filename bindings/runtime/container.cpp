#include "runtime/container.h"

#include <array>

#include "runtime/convert.h"
#include "runtime/errors.h"
#include "runtime/fields.h"
#include "runtime/host.h"
#include "runtime/non_tensor_state.h"
#include "runtime/scope.h"
#include "runtime/store.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove::python {

Type container_type;

namespace {

struct Classes {
  nb::handle dense = registered_class("TensorDict");
  nb::handle lazy = registered_class("LazyStackedTensorDict");
  nb::handle stored = registered_class("Stored");
  nb::handle non_tensor = registered_class("NonTensorLeaf");
  nb::handle linked_list = registered_class("LinkedList");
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
  Header header{.tag = as_tag(type)};
  const bool is_leaf = !type.is(classes().dense) && derives(type, classes().non_tensor);
  attach(self, *(is_leaf ? non_tensor(Object(), std::move(header)) : make_node(std::move(header))));
}

/// The node for an instance of `Stored`, which has none of its own: a store's, or that of the
/// container which it stands for.
TensorDict node_behind(nb::handle stored) {
  if (nb::hasattr(stored.type(), "_commit")) return store_node(stored);
  const nb::object contents = stored.attr("_snapshot")();
  if (derives(contents.type(), classes().stored))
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
  if (tag.is_valid() && derives(tag, classes().stack) == is_stack) return tag;
  return is_stack ? classes().stack : classes().shared_value;
}

bool reruns(const TensorDict& td) {
  const ClassSchema* schema = td->kind() == Node::Kind::Dense ? schema_of(td->header.tag) : nullptr;
  return schema != nullptr && schema->reruns && !td->entries().empty();
}

/// Lists the nodes in `td` that Python has not seen, and whose classes want to hear of them.
void find_rebuilt(const TensorDict& td, std::vector<TensorDict>& found, size_t depth) {
  td->for_each_child([&](const TensorDict& child) {
    if (child->wrapper() != nullptr || depth > 2 * kMaxDepth) return;
    find_rebuilt(child, found, depth + 1);
    if (reruns(child)) found.push_back(child);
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
  if (reruns(td)) self.attr("_after_rebuild")();
  return self;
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
  // The containers in a copy of a held store are locked, since a change to one would be lost.
  const bool is_held = td->is_store() && as_store(td).is_held();
  const Entries entries =
      td->is_lazy() ? Entries() : entries_of("entries", is_held ? lock_(loaded(td)) : td);
  nb::dict dict;
  for (size_t i = 0; i < entries.size(); ++i)
    dict[to_python(entries.key(i))] = to_python(entries.value(i));
  return dict;
}

void set_entries(const TensorDict& td, nb::handle dict) {
  Entries entries;
  for (const auto [key, value] : nb::cast<nb::dict>(dict)) {
    entries.put(as_key(key),
                is_tensor(value) ? Value(as_tensor(value)) : Value(holdable(as_container(value))));
  }
  if (td->kind() == Node::Kind::Dense || td->is_store()) td->replace(std::move(entries));
}

nb::object get_batch(const TensorDict& td) { return tuple_of(td.batch_size()); }

void set_batch(const TensorDict& td, nb::handle batch) {
  Header header = td->header;
  Shape known = header.batch = as_shape(batch);
  if (td->kind() != Node::Kind::NonTensor)
    std::ranges::replace_if(known, [](const SymInt& size) { return is_ragged(size); }, SymInt(1));
  check_sizes("batch_size", known);
  td->set_header(header);
  if (td->kind() == Node::Kind::NonTensor && concrete(td.batch_size()))
    as_non_tensor(td).set_array(as_non_tensor(td).array());
}

nb::object get_names(const TensorDict& td) {
  if (td->header.names.empty()) return nb::none();
  return nb::tuple(to_python(td->header.names.list(td.dim())));
}

void set_names(const TensorDict& td, nb::handle names) {
  Header header = td->header;
  header.names = names.is_none() ? Names() : Names(as_names(names));
  td->set_header(header);
}

nb::object get_device(const TensorDict& td) { return nb::cast(td->header.device); }

void set_device(const TensorDict& td, nb::handle device) {
  Header header = td->header;
  header.device = load<std::optional<at::Device>>(device);
  td->set_header(header);
}

nb::object get_locked(const TensorDict& td) { return nb::bool_(td->locked()); }

void set_locked(const TensorDict& td, nb::handle locked) {
  td->set_locked(locked.is(nb::bool_(true)));
}

nb::object get_held(const TensorDict& td) { return nb::bool_(td->locked_parents() > 0); }

nb::object get_shared(const TensorDict& td) { return nb::bool_(td->placement().is_shared); }

void set_shared(const TensorDict& td, nb::handle shared) {
  td->placement().is_shared = shared.is(nb::bool_(true));
}

/// None, or the dimension and the members of a lazy stack.
nb::object get_stack(const TensorDict& td) {
  const auto members = td->members();
  return members ? nb::make_tuple(members->dim, tuple_of(members->list)) : nb::object(nb::none());
}

void set_stack(const TensorDict& td, nb::handle state) {
  if (state.is_none()) return;
  Members members{.dim = nb::cast<size_t>(state[0])};
  for (const nb::handle member : nb::tuple(nb::object(state[1])))
    members.list.push_back(holdable(as_container(member)));
  td->set_members(std::move(members));
}

/// None, or the container that this is an alias of.
nb::object get_owner(nb::handle self) {
  const auto* node = static_cast<const Node*>(as_wrapper(self).target);
  if (node == nullptr || &node->owner() == node) return nb::none();
  return wrapped(TensorDict(Ref(&node->owner())));
}

void set_owner(nb::handle self, nb::handle owner) {
  const TensorDict source = as_container(owner);
  if (as_wrapper(self).target != nullptr || source->kind() != Node::Kind::Dense ||
      derives(self.type(), classes().non_tensor) || derives(self.type(), classes().stored))
    fail(ErrorKind::Type, "only a new tensordict can become an alias of a dense one");
  attach(self, *make_ref<Node>(*source, as_tag(self.type())));
}

// Traced code keeps notes under such a name. A real container has none, and keeps none.
nb::object get_notes(nb::handle /*self*/) { return nb::tuple(); }
void set_notes(nb::handle /*self*/, nb::handle /*notes*/) {}

/// What an accessor takes: the wrapper itself, or its container.
template <class Accessor>
auto subject(PyObject* self) {
  if constexpr (std::is_invocable_v<Accessor, nb::handle> ||
                std::is_invocable_v<Accessor, nb::handle, nb::handle>) {
    return nb::handle(self);
  } else {
    return as_container(self);
  }
}

template <auto get, auto set>
PyGetSetDef raw_attribute(const char* name) {
  return {name,
          [](PyObject* self, void*) {
            return guarded<PyObject*>(
                nullptr, [=] { return get(subject<decltype(get)>(self)).release().ptr(); });
          },
          [](PyObject* self, PyObject* value, void*) {
            return guarded(-1, [=] {
              if (value == nullptr) fail(ErrorKind::Type, "a container's state cannot be deleted");
              set(subject<decltype(set)>(self), value);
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
      raw_attribute<get_held, set_notes>("_held"),
      raw_attribute<get_shared, set_shared>("_shared"),
      raw_attribute<get_stack, set_stack>("_stack_state"),
      raw_attribute<get_payload, set_payload>("_payload"),
      raw_attribute<get_listed, set_listed>("_listed"),
      raw_attribute<get_origin, set_origin>("_origin"),
      raw_attribute<get_owner, set_owner>("_alias_of"),
      raw_attribute<get_pending, set_pending>("_pending"),
      raw_attribute<get_notes, set_notes>("_aliases"),
      raw_attribute<get_notes, set_notes>("_blocks"),
  };
  container_type =
      Type(module, "Container", "The compiled methods of every tensor collection.", nullptr, state);
}

TensorDict as_container(nb::handle object) {
  if (!is_container(object)) fail(ErrorKind::Type, "expected a tensordict, got ", type_of(object));
  if (as_wrapper(object).target == nullptr) {
    if (!object.type().is(classes().dense) && derives(object.type(), classes().stored))
      return node_behind(object);
    create_node(object);
  }
  // The wrapper counts the references to its node, and here the GIL is known to be held.
  return TensorDict(Ref<Node>::adopt(static_cast<Node*>(as_wrapper(object.inc_ref()).target)));
}

Object as_tag(nb::handle cls) {
  if (cls.is_none()) return {};
  if (!PyType_Check(cls.ptr()) || !derives(cls, container_type.handle()))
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
  const bool is_stack = as_non_tensor(value.node()).is_stack();
  return is_stack ? classes().linked_list.attr("_of")(to_python(value))
                  : plain_objects(value.node());
}

nb::object plain_objects(const TensorDict& td) {
  const NonTensorNode& leaf = as_non_tensor(td);
  return leaf.is_stack() ? to_lists(leaf.array()) : to_python(leaf.front());
}

nb::object to_lists(const ObjectArray& array) {
  return nested_lists(array.items(), array.layout().sizes);
}

nb::object class_of(const Value& value) {
  return nb::borrow(value.is_node() ? class_of_node(value.node()) : to_python(value).type());
}

}  // namespace tensorgrove::python
