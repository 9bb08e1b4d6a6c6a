// Calls for which a Python frame, or nanobind's dispatch, would take longer than the work. Each is
// still a Python function or a property, which Dynamo traces and which handles all rarer cases.

#include <map>

#include "containers/bind.h"
#include "runtime/errors.h"
#include "tensorgrove/core/settings.h"
#include "tensorgrove/ops/join.h"
// After Python.h.
#include <structmember.h>

namespace tensorgrove::python {
namespace {

/// The node of a container that has one already. Stores and `TensorDictParams` never have.
const Node* node_of(nb::handle object) {
  return is_container(object) ? static_cast<const Node*>(as_wrapper(object).target) : nullptr;
}

const Node* dense_node_of(nb::handle object) {
  const Node* node = node_of(object);
  return node != nullptr && node->has_entries() ? node : nullptr;
}

/// The `torch.Size` of a batch. Recent ones are kept, since making one is most of the call.
nb::object read_batch_size(const Node& node) {
  struct Known {
    c10::DimVector sizes;
    nb::object size;
  };
  constexpr unsigned kBits = 6;
  static auto& recent = *new std::array<Known, size_t{1} << kBits>;
  const std::optional<c10::IntArrayRef> sizes = concrete(node.header.batch);
  if (!sizes) return {};
  uint64_t hash = sizes->size();
  for (const int64_t size : *sizes) hash = mixed(hash + size);
  Known& known = recent[hash >> (64 - kBits)];
  if (!known.size.is_valid() ||
      !std::ranges::equal(known.sizes, *sizes, [](int64_t a, int64_t b) { return a == b; }))
    known = Known{.sizes = c10::DimVector(*sizes), .size = to_python(to_shape(*sizes))};
  return known.size;
}

nb::object read_device(const Node& node) {
  static const nb::handle cpu = to_python(at::Device(at::kCPU)).release();
  const std::optional<at::Device> device = node.header.device;
  if (!device) return nb::none();
  return *device == at::Device(at::kCPU) ? nb::borrow(cpu) : to_python(*device);
}

nb::object read_rank(const Node& node) { return nb::int_(node.header.batch.size()); }
nb::object read_lock(const Node& node) {
  return node.is_lazy() ? nb::object() : nb::bool_(node.locked());
}

/// What a `HeaderProperty` has after the fields of `property`.
struct PropertyState {
  /// Gives an invalid object for a case that it leaves to the getter.
  nb::object (*read)(const Node&);
  PyObject* doc;
};

PropertyState& state_of(PyObject* property) {
  return *reinterpret_cast<PropertyState*>(reinterpret_cast<std::byte*>(property) +
                                           PyProperty_Type.tp_basicsize);
}

PyObject* read_property(PyObject* property, PyObject* self, PyObject* type) {
  // A copy made by `getter` or `setter` has no state, and is an ordinary property.
  const auto read = state_of(property).read;
  if (self == nullptr || read == nullptr) return PyProperty_Type.tp_descr_get(property, self, type);
  return guarded<PyObject*>(nullptr, [&] {
    const Node* node = node_of(self);
    nb::object value = node != nullptr ? read(*node) : nb::object();
    return value.is_valid() ? value.release().ptr()
                            : PyProperty_Type.tp_descr_get(property, self, type);
  });
}

/// `property(getter, setter)`, which for a part of the header reads it without calling `getter`.
Any make_property(const std::string& name, nb::handle getter, nb::handle setter) {
  static const nb::handle type = [] {
    static std::array<PyMemberDef, 2> members{
        {{"__doc__", T_OBJECT,
          static_cast<Py_ssize_t>(PyProperty_Type.tp_basicsize + offsetof(PropertyState, doc)), 0,
          nullptr},
         {}}};
    static std::array<PyType_Slot, 3> slots{
        {{Py_tp_descr_get, reinterpret_cast<void*>(read_property)},
         {Py_tp_members, members.data()},
         {}}};
    static PyType_Spec spec{"tensorgrove._C.HeaderProperty",
                            static_cast<int>(PyProperty_Type.tp_basicsize + sizeof(PropertyState)),
                            0, Py_TPFLAGS_DEFAULT, slots.data()};
    return own(PyType_FromSpecWithBases(&spec, reinterpret_cast<PyObject*>(&PyProperty_Type)))
        .release();
  }();
  static const std::map<std::string, decltype(PropertyState::read)> kReaders{
      {"batch_size", read_batch_size}, {"shape", read_batch_size},
      {"device", read_device},         {"ndim", read_rank},
      {"batch_dims", read_rank},       {"is_locked", read_lock}};
  const auto reader = kReaders.find(name);
  if (reader == kReaders.end())
    return {nb::handle(reinterpret_cast<PyObject*>(&PyProperty_Type))(getter, setter)};
  nb::object property = type(getter, setter);
  state_of(property.ptr()).read = reader->second;
  return {std::move(property)};
}

using Arguments = c10::ArrayRef<PyObject*>;

/// The class `KeysView`, and where its slots are: the container, and then the four options.
PyTypeObject* view_type = nullptr;
std::array<Py_ssize_t, 5> view_offsets;

PyObject*& slot_of(PyObject* view, size_t at) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<std::byte*>(view) + view_offsets[at]);
}

std::array<PyObject*, 5> plain_view_of(PyObject* td) {
  return {td, Py_False, Py_False, Py_None, Py_False};
}

/// The dense node of a view of its top-level keys, or null.
const Node* viewed_node(Arguments args) {
  if (args.empty() || Py_TYPE(args[0]) != view_type || slot_of(args[0], 0) == nullptr)
    return nullptr;
  const std::array<PyObject*, 5> plain = plain_view_of(nullptr);
  for (size_t at = 1; at < plain.size(); ++at) {
    if (slot_of(args[0], at) != plain[at]) return nullptr;
  }
  return dense_node_of(slot_of(args[0], 0));
}

nb::object list_of(const Node& node, const auto& item_at) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): wrapping may change the node
  const Entries entries = node.entries();
  nb::object list = own(PyList_New(std::ssize(entries)));
  // Wrapping can run Python code, which must not find the list through the collector.
  PyObject_GC_UnTrack(list.ptr());
  for (size_t i = 0; i < entries.size(); ++i)
    PyList_SET_ITEM(list.ptr(), i, item_at(entries.key(i), entries.value(i)).release().ptr());
  PyObject_GC_Track(list.ptr());
  return list;
}

// Each of these gives an invalid object for a call that it leaves to the Python function.

nb::object keys(Arguments args) {
  if (args.empty() || args.size() > 4) return {};
  std::array<PyObject*, 5> slots = plain_view_of(args[0]);
  std::ranges::copy(args, slots.begin());
  nb::object view = own(view_type->tp_alloc(view_type, 0));
  for (size_t at = 0; at < slots.size(); ++at) slot_of(view.ptr(), at) = Py_NewRef(slots[at]);
  return view;
}

nb::object iterate_keys(Arguments args) {
  const Node* node = args.size() == 1 ? viewed_node(args) : nullptr;
  if (node == nullptr) return {};
  return nb::iter(list_of(*node, [](const Key& key, const Value&) { return to_python(key); }));
}

nb::object count_keys(Arguments args) {
  const Node* node = args.size() == 1 ? viewed_node(args) : nullptr;
  return node != nullptr ? nb::int_(node->entry_count()) : nb::object();
}

nb::object has_key(Arguments args) {
  const Node* node =
      args.size() == 2 && PyUnicode_CheckExact(args[1]) ? viewed_node(args) : nullptr;
  return node != nullptr ? nb::bool_(node->find(as_key(args[1])) != nullptr) : nb::object();
}

nb::object values(Arguments args) {
  const Node* node = args.size() == 1 ? dense_node_of(args[0]) : nullptr;
  if (node == nullptr) return {};
  return list_of(*node, [](const Key&, const Value& value) { return to_python(value); });
}

nb::object items(Arguments args) {
  const Node* node = args.size() == 1 ? dense_node_of(args[0]) : nullptr;
  if (node == nullptr) return {};
  return list_of(*node, [](const Key& key, const Value& value) {
    return own(PyTuple_Pack(2, to_python(key).ptr(), to_python(value).ptr()));
  });
}

/// `__torch_function__(cls, function, types, args)` for `torch.stack` and `torch.cat` of a list.
nb::object join(Arguments args) {
  static const nb::handle stack_function = nb::object(torch_module().attr("stack")).release();
  static const nb::handle cat_function = nb::object(torch_module().attr("cat")).release();
  const bool has_no_keywords =
      args.size() == 4 ||
      (args.size() == 5 &&
       (args[4] == Py_None || (PyDict_CheckExact(args[4]) && PyDict_GET_SIZE(args[4]) == 0)));
  if (!has_no_keywords || !PyTuple_CheckExact(args[3])) return {};
  const bool stacks = stack_function.is(args[1]) && !settings.lazy_legacy;
  const auto given = nb::borrow<nb::tuple>(args[3]);
  if ((!stacks && !cat_function.is(args[1])) || given.empty() || given.size() > 2 ||
      (!PyList_CheckExact(given[0].ptr()) && !PyTuple_CheckExact(given[0].ptr())) ||
      (given.size() == 2 && !PyLong_CheckExact(given[1].ptr())))
    return {};
  const nb::tuple items(nb::handle(given[0].ptr()));
  if (items.empty() || node_of(items[0]) == nullptr) return {};
  const auto parts = load<std::vector<TensorDict>>(items);
  const int64_t dim = given.size() == 2 ? as_size(given[1]).expect_int() : 0;
  return to_python(stacks ? stack(parts, dim) : cat(parts, dim));
}

vectorcallfunc run_bytecode = nullptr;

template <nb::object (*shortcut)(Arguments)>
PyObject* call(PyObject* function, PyObject* const* args, size_t flags, PyObject* keywords) {
  if (keywords == nullptr) {
    bool is_done = true;
    auto* result = guarded<PyObject*>(nullptr, [&] {
      nb::object made = shortcut({args, static_cast<size_t>(PyVectorcall_NARGS(flags))});
      is_done = made.is_valid();
      return made.release().ptr();
    });
    if (is_done) return result;
  }
  return run_bytecode(function, args, flags, keywords);
}

void redirect(const nb::object& function, vectorcallfunc target) {
  if (!PyFunction_Check(function.ptr())) fail(ErrorKind::Type, "expected a Python function");
  auto* raw = reinterpret_cast<PyFunctionObject*>(function.ptr());
  if (run_bytecode == nullptr) run_bytecode = raw->vectorcall;
#if PY_VERSION_HEX >= 0x030C0000
  PyFunction_SetVectorcall(raw, target);
#else
  raw->vectorcall = target;  // in 3.11 only calls from C use this
#endif
}

void install_shortcuts(const nb::type_object& collection, const nb::type_object& view) {
  size_t next = 0;
  for (const char* name : {"_td", "_nested", "_leaves_only", "_is_leaf", "_sort"}) {
    const nb::object slot = view.attr(name);
    if (!Py_IS_TYPE(slot.ptr(), &PyMemberDescr_Type)) fail(ErrorKind::Type, name, " is no slot");
    view_offsets[next++] = reinterpret_cast<PyMemberDescrObject*>(slot.ptr())->d_member->offset;
  }
  view_type = reinterpret_cast<PyTypeObject*>(view.inc_ref().ptr());
  redirect(collection.attr("keys"), call<keys>);
  redirect(collection.attr("values"), call<values>);
  redirect(collection.attr("items"), call<items>);
  redirect(collection.attr("__torch_function__").attr("__func__"), call<join>);
  redirect(view.attr("__iter__"), call<iterate_keys>);
  redirect(view.attr("__len__"), call<count_keys>);
  redirect(view.attr("__contains__"), call<has_key>);
}

}  // namespace

void bind_shortcuts(nb::module_& module) {
  module.def("make_property", &make_property, "name"_a, "getter"_a, "setter"_a.none());
  module.def("install_shortcuts", &install_shortcuts, "collection"_a, "keys_view"_a);
}

}  // namespace tensorgrove::python
