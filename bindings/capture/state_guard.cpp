#include "capture/state_guard.h"

#include <algorithm>

#include "capture/bind.h"
#include "capture/pattern.h"
#include "specs/spec_types.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/discrete.h"

namespace tensorgrove::python {
namespace {

/// A guard on more objects than this would take longer than most calls.
constexpr size_t kMostObjects = 100'000;
/// The values of larger NumPy arrays are not watched.
constexpr Py_ssize_t kLargestArray = 4096;

void for_each_referent(nb::handle object, c10::function_ref<void(PyObject*)> action) {
  const visitproc visit = [](PyObject* item, void* own) {
    (*static_cast<c10::function_ref<void(PyObject*)>*>(own))(item);
    return 0;
  };
  Py_TYPE(object.ptr())->tp_traverse(object.ptr(), visit, &action);
}

nb::object value_of(nb::handle variable) {
  PyObject* value = nullptr;
  if (PyContextVar_Get(variable.ptr(), nullptr, &value) != 0) throw nb::python_error();
  return nb::steal(value);
}

std::string_view bytes_of(nb::handle view) {
  const Py_buffer& buffer = *PyMemoryView_GET_BUFFER(view.ptr());
  return {static_cast<const char*>(buffer.buf), static_cast<size_t>(buffer.len)};
}

/// The tensors of a leaf spec that can be replaced.
std::array<Tensor, 2> tensors_of(const Spec& spec) {
  if (const auto* choices = dynamic_cast<const DiscreteSpec*>(&spec)) return {choices->mask()};
  const auto* box = dynamic_cast<const BoxSpec*>(&spec);
  if (box == nullptr || !box->is_bounded()) return {};
  return {box->low(), box->high()};
}

nb::handle lookup(nb::handle cls, const char* name) {
  return _PyType_Lookup(reinterpret_cast<PyTypeObject*>(cls.ptr()), nb::str(name).ptr());
}

bool is_from(nb::handle cls, std::string_view package) {
  const nb::object module = nb::getattr(cls, "__module__", nb::none());
  return nb::isinstance<nb::str>(module) &&
         as_view(module).substr(0, as_view(module).find('.')) == package;
}

bool is_library_class(nb::handle cls) {
  return is_from(cls, "torch") || is_from(cls, "tensorgrove") || is_from(cls, "torchrl");
}

/// Compiled code reads the attributes of our own classes, by names that no Python code shows.
bool derives_from_ours(nb::handle cls) {
  for (const nb::handle base : cls.attr("__mro__")) {
    if (is_from(base, "tensorgrove")) return true;
  }
  return false;
}

}  // namespace

void StateGuard::Walk::add(nb::handle root) {
  reach(root);
  while (entered_ < reached_.size() && refusal.empty()) {
    enter(nb::object(reached_[entered_++]));
    if (seen_.size() > kMostObjects) refusal = "it refers to too many objects to watch them all";
  }
}

void StateGuard::Walk::add_entries(nb::handle dict, nb::handle names) {
  for (const nb::handle name : names) {
    const nb::object value = find_in_dict(dict, name);
    if (!value.is_valid()) continue;
    guard_.snapshot_.add_entry(dict, name);
    reach(value);
  }
}

void StateGuard::Walk::add_but_entry(nb::handle dict, nb::handle key) {
  seen_.insert(dict.ptr());
  guard_.settings_.push_back({nb::borrow(dict), key, PyDict_GET_SIZE(dict.ptr())});
  nb::list others(dict);
  others.attr("remove")(key);
  add_entries(dict, others);
}

void StateGuard::Walk::reach(nb::handle object) {
  PyObject* own = object.ptr();
  if (own == nullptr || is_simple(own)) return;
  if (seen_.insert(own).second) reached_.push_back(nb::borrow(object));
}

void StateGuard::Walk::enter(nb::handle object) {
  PyObject* own = object.ptr();
  if (PyDict_Check(own) || PyList_Check(own) || PyTuple_Check(own)) {
    if (PyObject_Length(own) > static_cast<Py_ssize_t>(kMostObjects)) {
      refusal = c10::str("it refers to a ", type_of(object), " that is too long to watch");
    } else if (PyDict_Check(own)) {
      guard_.snapshot_.add(object);
      for (const auto [key, value] : nb::borrow<nb::dict>(object)) reach(value);
    } else {
      if (PyList_Check(own)) guard_.snapshot_.add(object);
      for (const nb::handle item : object) reach(item);
    }
  } else if (is_tensor(object)) {
    enter_tensor(object);
  } else if (PyType_Check(own)) {
    enter_class(object);
  } else if (PyModule_Check(own)) {
    add_entries(PyModule_GetDict(own), own_names_);
  } else if (PyFunction_Check(own)) {
    // Its global variables are added if it has run.
    for (const auto part :
         {PyFunction_GetClosure, PyFunction_GetDefaults, PyFunction_GetKwDefaults})
      reach(part(own));
  } else if (PyMethod_Check(own)) {
    reach(PyMethod_GET_FUNCTION(own));
    reach(PyMethod_GET_SELF(own));
  } else if (PyCFunction_Check(own)) {
    callables.append(object);
    reach(PyCFunction_GET_SELF(own));
  } else if (PyContextVar_CheckExact(own)) {
    reach(guard_.variables_.emplace_back(Variable{nb::borrow(object), value_of(object)}).value);
  } else if (!is_recordings(object)) {
    enter_instance(object);
  }
}

void StateGuard::Walk::enter_tensor(nb::handle object) {
  const Tensor& tensor = as_tensor(object);
  if (tensor.layout() == at::kStrided && !tensor.is_nested()) guard_.tensors_.add(tensor);
  // Its hooks matter only if torch's Python code has called the autograd engine.
  static const nb::handle engine = interned("run_backward");
  if (!tensor.requires_grad() || names_.is_none() || !PySet_Contains(names_.ptr(), engine.ptr()))
    return;
  static const std::array hooks{interned("_backward_hooks"),
                                interned("_post_accumulate_grad_hooks")};
  for (const nb::handle name : hooks)
    reach(guard_.attributes_.emplace_back(Attribute{nb::borrow(object), name, object.attr(name)})
              .value);
}

void StateGuard::Walk::enter_class(nb::handle cls) {
  if (PyType_HasFeature(reinterpret_cast<PyTypeObject*>(cls.ptr()), Py_TPFLAGS_IMMUTABLETYPE))
    return;
  guard_.snapshot_.add(cls);
  if (names_.is_none() || is_library_class(cls)) return;
  for (const nb::handle name : names_)
    reach(_PyType_Lookup(reinterpret_cast<PyTypeObject*>(cls.ptr()), name.ptr()));
}

void StateGuard::Walk::enter_instance(nb::handle object) {
  const nb::handle type = object.type();
  classes.add(type);
  reach(type);
  if (const nb::handle call = lookup(type, "__call__"); call && !PyFunction_Check(call.ptr()))
    callables.append(object);
  if (is_container(object) && !guard_.containers_.add(as_container(object)))
    refusal = "it refers to a container that is not all tensors";
  if (spec_type.holds(object)) enter_spec(as_spec(object));
  const nb::object dict = Py_TYPE(object.ptr())->tp_dictoffset != 0
                              ? own(PyObject_GenericGetDict(object.ptr(), nullptr))
                              : nb::object();
  if (!dict.is_valid()) return enter_other(object);
  guard_.instances_.push_back(
      {nb::borrow(object), nb::borrow(type), dict, PyDict_GET_SIZE(dict.ptr())});
  if (names_.is_none() || is_library_class(type) || derives_from_ours(type) ||
      PySet_Contains(names_.ptr(), nb::str("*").ptr())) {
    reach(dict);
  } else {
    add_entries(dict, names_);
  }
  // A `functools.partial` keeps its parts beside its dict.
  if (std::string_view(type_of(object)) == "functools.partial")
    for_each_referent(object, [&](PyObject* item) { reach(item); });
}

void StateGuard::Walk::enter_spec(const Ref<Spec>& spec) {
  if (Composite* composite = as_composite(spec)) {
    guard_.snapshot_.add(wrap_spec(spec));
    for (const SpecItem& leaf : composite->specified_leaves()) enter_spec(leaf.spec);
    return;
  }
  guard_.specs_.push_back({spec, spec->shape(), tensors_of(*spec)});
}

void StateGuard::Walk::enter_other(nb::handle object) {
  if (std::string_view(type_of(object)) == "numpy.ndarray") {
    const nb::object view = nb::steal(PyMemoryView_FromObject(object.ptr()));
    // Not every dtype can be exported.
    if (!view.is_valid()) return PyErr_Clear();
    const Py_buffer* buffer = PyMemoryView_GET_BUFFER(view.ptr());
    if (buffer->len <= kLargestArray && PyBuffer_IsContiguous(buffer, 'A') != 0)
      guard_.arrays_.push_back({view, std::string(bytes_of(view))});
  } else if (PyObject_IS_GC(object.ptr()) != 0 && !PyWeakref_Check(object.ptr())) {
    Holder& holder = guard_.holders_.emplace_back(Holder{.object = nb::borrow(object)});
    for_each_referent(object,
                      [&](PyObject* item) { reach(holder.items.emplace_back(nb::borrow(item))); });
  }
}

bool StateGuard::holds() const {
  using std::ranges::all_of;
  const auto is_same_instance = [](const Instance& own) {
    return own.object.type().is(own.type) && PyDict_GET_SIZE(own.dict.ptr()) == own.size;
  };
  const auto has_same_items = [](const Holder& own) {
    if (own.items.empty() && PyAnySet_CheckExact(own.object.ptr()))
      return PySet_GET_SIZE(own.object.ptr()) == 0;
    size_t count = 0;
    bool is_same = true;
    for_each_referent(own.object, [&](PyObject* item) {
      is_same = is_same && count < own.items.size() && own.items[count].ptr() == item;
      ++count;
    });
    return is_same && count == own.items.size();
  };
  const auto is_same_spec = [](const Leaf& own) {
    return own.spec->shape() == own.shape &&
           std::ranges::equal(tensors_of(*own.spec), own.tensors, &Tensor::is_same);
  };
  const auto has_float = [](const Settings& own) {
    const nb::object value = find_in_dict(own.dict, own.key);
    return PyDict_GET_SIZE(own.dict.ptr()) == own.size && value && PyFloat_Check(value.ptr());
  };
  return thread_ == PyThread_get_thread_ident() && snapshot_.is_current() && tensors_.holds() &&
         containers_.holds() && all_of(instances_, is_same_instance) &&
         all_of(holders_, has_same_items) && all_of(specs_, is_same_spec) &&
         all_of(settings_, has_float) &&
         all_of(
             attributes_,
             [](const Attribute& own) { return nb::getattr(own.owner, own.name).is(own.value); }) &&
         all_of(variables_,
                [](const Variable& own) { return value_of(own.variable).is(own.value); }) &&
         all_of(arrays_, [](const Array& own) { return bytes_of(own.view) == own.bytes; });
}

void StateGuard::visit(Visitor visitor) const {
  const auto report = [&](const nb::object& object) {
    if (object.is_valid()) visitor(object.ptr());
  };
  snapshot_.visit(visitor);
  containers_.visit(visitor);
  for (const Instance& own : instances_) {
    for (const nb::object* part : {&own.object, &own.type, &own.dict}) report(*part);
  }
  for (const Holder& own : holders_) {
    report(own.object);
    std::ranges::for_each(own.items, report);
  }
  for (const Variable& own : variables_) {
    report(own.variable);
    report(own.value);
  }
  for (const Attribute& own : attributes_) {
    report(own.owner);
    report(own.value);
  }
  for (const Settings& own : settings_) report(own.dict);
  for (const Leaf& own : specs_) own.spec->visit_as_child(visitor);
}

}  // namespace tensorgrove::python
