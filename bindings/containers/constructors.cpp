#include <array>

#include "containers/bind.h"
#include "runtime/errors.h"
#include "runtime/fields.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

void check_unlocked(const TensorDict& self) {
  if (self->locked() || self->locked_parents() > 0)
    fail(ErrorKind::Runtime, "a locked tensordict cannot be initialised again");
}

/// The header that a constructor's arguments give `self`.
Header new_header(const TensorDict& self, const std::optional<Shape>& batch,
                  std::optional<at::Device> device, nb::handle names) {
  check_unlocked(self);
  Header header{.batch = batch.value_or(Shape()), .device = device, .tag = self->header.tag};
  if (!is_ragged(header.batch) || self->kind() != Node::Kind::Dense)
    check_sizes("batch_size", header.batch);
  if (names.is_none()) return header;
  std::vector<Name> list = as_names(names);
  if (list.size() != header.batch.size())
    fail(ErrorKind::Value, "names: got ", list.size(), " names for the batch size ",
         ShapeRef(header.batch));
  header.names = Names(std::move(list));
  return header;
}

/// Moves the header and entries of `built` into `self`. They are built and checked in a separate
/// node first, so that an error leaves `self` unchanged.
void move_contents(const TensorDict& self, const TensorDict& built) {
  self->set_header(built->header);
  self->replace(built->replace({}));
}

void initialise(const TensorDict& self, nb::handle source, const std::optional<Shape>& batch,
                std::optional<at::Device> device, nb::handle names, bool non_blocking) {
  const NonBlocking scope(non_blocking);
  if (self->kind() != Node::Kind::Dense)
    fail(ErrorKind::Type, "only a dense tensordict can be given entries");
  if (!source.is_none() && !is_container(source) && !is_mapping(source)) {
    fail(ErrorKind::Value, "TensorDict: the source must be a mapping or a tensordict, got ",
         type_of(source));
  }
  Header header = new_header(self, batch, device, names);
  const TensorDict built = source.is_none() ? make_tensordict(std::span<Item>(), std::move(header))
                                            : from_mapping(source, std::move(header));
  move_contents(self, built);
}

/// The original `TensorDict.__init__`. If it has been replaced, `construct` calls the replacement.
nb::handle plain_init;

nb::object call_type(nb::handle cls, PyObject* const* args, size_t count, nb::handle keywords) {
  const nb::object positional = own(PyTuple_New(static_cast<Py_ssize_t>(count)));
  for (size_t at = 0; at < count; ++at) PyTuple_SET_ITEM(positional.ptr(), at, Py_NewRef(args[at]));
  const nb::dict named;
  if (keywords.is_valid()) {
    for (const nb::handle name : nb::borrow<nb::tuple>(keywords))
      named[name] = nb::handle(args[count++]);
  }
  return own(PyType_Type.tp_call(cls.ptr(), positional.ptr(), named.ptr()));
}

/// Implements `TensorDict(...)`. The usual call has only entries, a batch size and a device. It
/// takes a fast path without the Python `__init__`, which would double its cost.
nb::object construct(nb::handle cls, PyObject* const* args, size_t count, nb::handle keywords) {
  static const nb::handle init = interned("__init__");
  auto* type = reinterpret_cast<PyTypeObject*>(cls.ptr());
  std::array<nb::handle, 3> given;
  bool is_plain = count <= given.size() && (count == 0 || PyDict_CheckExact(args[0])) &&
                  type->tp_new == PyBaseObject_Type.tp_new &&
                  plain_init.is(_PyType_Lookup(type, init.ptr()));
  if (is_plain) std::copy_n(args, count, given.begin());
  const nb::object entries = count == 0 ? nb::dict() : nb::object();
  const Py_ssize_t named = keywords.is_valid() ? PyTuple_GET_SIZE(keywords.ptr()) : 0;
  for (Py_ssize_t at = 0; is_plain && at < named; ++at) {
    const nb::handle name = PyTuple_GET_ITEM(keywords.ptr(), at);
    const std::string_view text = as_view(name);
    if (text == "batch_size" || text == "device") {
      is_plain = !std::exchange(given[text == "device" ? 2 : 1], args[count + at]).is_valid();
    } else {
      is_plain = count == 0 && text != "source" && text != "names" && text != "non_blocking" &&
                 text != "lock" && text != "self";
      if (is_plain) entries[name] = nb::handle(args[count + at]);
    }
  }
  if (!is_plain) return call_type(cls, args, count, keywords);
  if (count == 0) given[0] = entries;
  const auto [source, batch, device] = given;
  Header header;
  if (batch.is_valid() && !batch.is_none()) header.batch = as_shape(batch);
  if (device.is_valid() && !device.is_none()) header.device = as_device(device);
  if (!is_ragged(header.batch)) check_sizes("batch_size", header.batch);
  return wrapped(from_mapping(source, std::move(header)));
}

void construct_directly(const nb::type_object& cls) {
  if (!cls.is(registered_class("TensorDict"))) fail(ErrorKind::Type, "expected TensorDict itself");
  plain_init = nb::object(cls.attr("__init__")).release();
  // Subclasses do not inherit this slot.
  reinterpret_cast<PyTypeObject*>(cls.ptr())->tp_vectorcall =
      [](PyObject* type, PyObject* const* args, size_t flags, PyObject* keywords) {
        return guarded<PyObject*>(nullptr, [=] {
          return construct(type, args, PyVectorcall_NARGS(flags), keywords).release().ptr();
        });
      };
}

void initialise_non_tensor(const TensorDict& self, nb::handle data,
                           const std::optional<Shape>& batch, std::optional<at::Device> device,
                           nb::handle names) {
  NonTensorNode& leaf = as_non_tensor(self);
  const Object value =
      as_object(is_non_tensor(data) ? plain_objects(as_container(data)) : nb::borrow(data));
  leaf.header = new_header(self, batch, device, names);
  leaf.set_array(ObjectArray(value, concrete(leaf.header.batch).value_or(c10::IntArrayRef())));
}

void initialise_fields(const TensorDict& self, const nb::tuple& values,
                       const std::optional<Shape>& batch, std::optional<at::Device> device,
                       nb::handle names) {
  Header header = new_header(self, batch, device, names);
  const ClassSchema* schema = schema_of(header.tag);
  if (schema == nullptr || self->kind() != Node::Kind::Dense ||
      values.size() > schema->fields.size())
    fail(ErrorKind::Type, "these values are not the fields of this class");
  // The keys are read first, because converting a value runs code that may replace the schema.
  Entries entries;
  c10::SmallVector<nb::handle, 8> given;
  for (size_t at = 0; at < values.size(); ++at) {
    const nb::handle value = values[at];
    if (value.is(nb::not_implemented()) || (value.is_none() && schema->closed)) continue;
    entries.put(schema->fields[at], {});
    given.push_back(value);
  }
  for (size_t at = 0; at < entries.size(); ++at)
    entries.value(at) = as_field(header, entries.key(at), given[at]);
  move_contents(self, make_tensordict(std::move(entries), {}, std::move(header)));
}

void initialise_lazy(const TensorDict& self, const std::vector<TensorDict>& members, int64_t dim,
                     const std::optional<Shape>& batch, const std::optional<at::Device>& device,
                     nb::handle name, bool strict_shape) {
  check_unlocked(self);
  const Name own_name = as_name(name);
  const TensorDict made =
      members.empty()
          ? empty_lazy_stack({.batch = batch.value_or(Shape()), .device = device}, dim, own_name)
          : lazy_stack(members, dim, {.name = own_name, .strict_shape = strict_shape});
  static const Key label = "member";
  check_nesting("LazyStackedTensorDict", *self, Trail(Trail(), label), *made);
  self->set_members(*made->members());
  self->set_header(made->header);
}

}  // namespace

void bind_constructors(nb::module_& module, const Type& type) {
  type.def("_initialise", &initialise, "source"_a.none(), "batch_size"_a.none(), "device"_a.none(),
           "names"_a.none(), "non_blocking"_a = false)
      .def("_initialise_non_tensor", &initialise_non_tensor, "data"_a.none(), "batch_size"_a.none(),
           "device"_a.none(), "names"_a.none())
      .def("_initialise_fields", &initialise_fields, "values"_a, "batch_size"_a.none(),
           "device"_a.none(), "names"_a.none())
      .def("_initialise_lazy", &initialise_lazy, "members"_a, "stack_dim"_a, "batch_size"_a.none(),
           "device"_a.none(), "name"_a.none(), "strict_shape"_a);
  module.def("construct_directly", &construct_directly, "cls"_a);
}

}  // namespace tensorgrove::python
