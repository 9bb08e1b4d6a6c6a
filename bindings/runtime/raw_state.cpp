// The raw attributes of a container, which torch.compile and pickle read and write one at a time,
// in any order. So the setters check types only. No other attribute may be a C getter, because
// while Dynamo traces an object it would read the real value, which is out of date.

#include <array>

#include "runtime/errors.h"
#include "runtime/scope.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/relink.h"
#include "tensorgrove/ops/lazy.h"

namespace tensorgrove::python {
namespace {

nb::object get_entries(const TensorDict& td) {
  // A store inside another container gives a locked copy, since a change to that would be lost.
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
    // Converted first, since that can run Python code, which would invalidate `as_key`'s result.
    Value entry = is_tensor(value) ? Value(as_tensor(value)) : Value(holdable(as_container(value)));
    entries.put(as_key(key), std::move(entry));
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

// For attributes in which only traced code keeps state. A real container ignores writes to them.
nb::object get_empty(nb::handle /*self*/) { return nb::tuple(); }
void ignore_write(nb::handle /*self*/, nb::handle /*value*/) {}

// The objects of non-tensor data are read and written as a flat copy. The attributes after
// `_payload` carry what such a copy loses.

/// None for a container; else a tuple of the one shared value, or a list of all in row-major order.
nb::object get_payload(const TensorDict& td) {
  if (td->kind() != Node::Kind::NonTensor) return nb::none();
  const NonTensorNode& leaf = as_non_tensor(td);
  return leaf.is_stack() ? nb::cast(leaf.array().items()) : nb::make_tuple(leaf.front());
}

void set_payload(const TensorDict& td, nb::handle payload) {
  if (payload.is_none()) return;
  std::vector<Object> items = as_object_list(payload);
  if (PyTuple_Check(payload.ptr()) && items.size() == 1) {
    as_non_tensor(td).set_array(
        ObjectArray(items.front(), concrete(td.batch_size()).value_or(c10::IntArrayRef())));
  } else {
    as_non_tensor(td).set_array(ObjectArray(std::move(items), pinned(td.batch_size())));
  }
}

/// The dimensions along which the objects may differ, or None if that is all of them.
nb::object get_listed(const TensorDict& td) {
  if (td->kind() != Node::Kind::NonTensor || !as_non_tensor(td).is_stack()) return nb::none();
  const DimSet listed = as_non_tensor(td).array().listed();
  nb::list dims;
  for (size_t dim = 0; dim < td.dim(); ++dim) {
    if (listed.has(dim)) dims.append(dim);
  }
  return dims.size() == td.dim() ? nb::none() : nb::object(nb::tuple(dims));
}

void set_listed(const TensorDict& td, nb::handle dims) {
  if (dims.is_none()) return;
  DimSet listed;
  for (const nb::handle dim : dims) listed.add(nb::cast<size_t>(dim));
  NonTensorNode& leaf = as_non_tensor(td);
  leaf.set_array(leaf.array().listing(listed));
}

/// Always True, which means that other views may share the objects. Traced code writes None if it
/// knows that none does.
nb::object get_origin(const TensorDict& /*td*/) { return nb::bool_(true); }

/// Takes a tuple of `(copy, source, offset, strides)`, and turns each copy into that view of its
/// source, in order. Any other value does nothing.
void set_origin(const TensorDict& /*td*/, nb::handle views) {
  if (!PyTuple_Check(views.ptr())) return;
  for (const nb::handle link : views) {
    const TensorDict copy = as_container(link[0]);
    const TensorDict source = as_container(link[1]);
    const Layout layout{.sizes = pinned(copy.batch_size()),
                        .strides = pinned(as_shape(link[3])),
                        .offset = nb::cast<int64_t>(link[2])};
    NonTensorNode& leaf = as_non_tensor(copy);
    if (auto view = leaf::relinked(leaf.array(), as_non_tensor(source).array(), layout))
      leaf.set_array(std::move(*view));
  }
}

/// The first argument of a getter or setter: the wrapper or its container, whichever that takes.
template <class Accessor>
auto self_for(PyObject* self) {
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
                nullptr, [=] { return get(self_for<decltype(get)>(self)).release().ptr(); });
          },
          [](PyObject* self, PyObject* value, void*) {
            return guarded(-1, [=] {
              if (value == nullptr) fail(ErrorKind::Type, "a container's state cannot be deleted");
              set(self_for<decltype(set)>(self), value);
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
      raw_attribute<get_held, ignore_write>("_held"),
      raw_attribute<get_shared, set_shared>("_shared"),
      raw_attribute<get_stack, set_stack>("_stack_state"),
      raw_attribute<get_payload, set_payload>("_payload"),
      raw_attribute<get_listed, set_listed>("_listed"),
      raw_attribute<get_origin, set_origin>("_origin"),
      raw_attribute<get_owner, make_alias>("_alias_of"),
      raw_attribute<get_pending, set_pending>("_pending"),
      raw_attribute<get_empty, ignore_write>("_aliases"),
      raw_attribute<get_empty, ignore_write>("_blocks"),
  };
  container_type =
      Type(module, "Container", "The compiled methods of every tensor collection.", nullptr, state);
}

nb::object origin_in(const TensorDict& view, const TensorDict& source) {
  if (!as_non_tensor(view).has_layout() || !as_non_tensor(source).has_layout()) return nb::none();
  const ObjectArray array = as_non_tensor(view).array();
  if (!array.has_cells_of(as_non_tensor(source).array())) return nb::bool_(false);
  return nb::make_tuple(array.layout().offset, tuple_of(array.layout().strides));
}

}  // namespace tensorgrove::python
