#include "runtime/functions.h"

#include <algorithm>
#include <array>

#include "runtime/errors.h"

namespace tensorgrove::python {
namespace {

nb::object python_side(const char* name) {
  return nb::module_::import_("tensorgrove._base._calls").attr(name);
}

// Errors

/// Lets Python reword the TypeError that a call of `function` has just raised.
[[gnu::cold, gnu::noinline]] PyObject* reword(PyObject* function, PyObject* const* args,
                                              size_t count, PyObject* keywords) noexcept {
  if (PyErr_Occurred() != PyExc_TypeError) return nullptr;
  nb::python_error error;
  try {
    const size_t by_position = argument_count(count);
    nb::list positional;
    nb::dict named;
    for (size_t at = 0; at < by_position; ++at) positional.append(nb::handle(args[at]));
    for (size_t at = 0; keywords != nullptr && at < nb::len(keywords); ++at)
      named[PyTuple_GET_ITEM(keywords, at)] = nb::handle(args[by_position + at]);
    python_side("reword")(error.value(), nb::handle(function), positional, named);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first wording remains
  }
  error.restore();
  return nullptr;
}

/// nanobind has a handful of entry points, which all its functions share. Each gets a wrapper of
/// its own, so that a call that succeeds looks nothing up.
constexpr size_t kMostEntries = 16;
std::array<vectorcallfunc, kMostEntries> entries{};

template <size_t kEntry>
PyObject* call(PyObject* function, PyObject* const* args, size_t count, PyObject* keywords) {
  PyObject* result = entries[kEntry](function, args, count, keywords);
  return result != nullptr ? result : reword(function, args, count, keywords);
}

constexpr auto kWrappers = []<size_t... kEntry>(std::index_sequence<kEntry...>) {
  return std::array<vectorcallfunc, kMostEntries>{call<kEntry>...};
}(std::make_index_sequence<kMostEntries>());

void wrap(nb::handle /*function*/, vectorcallfunc& entry) {
  if (std::ranges::count(kWrappers, entry) > 0) return;
  const auto place = std::ranges::find_if(
      entries, [&](vectorcallfunc known) { return known == entry || known == nullptr; });
  if (place == entries.end()) fail(ErrorKind::Runtime, "nanobind has too many entry points");
  *place = std::exchange(entry, kWrappers.at(place - entries.begin()));
}

// Attributes

/// The docstrings that `set_doc` gave, by function.
PyObject* docs = nullptr;
/// nanobind's attribute lookup for functions, and for methods that are bound to an object.
getattrofunc lookup_in_function = nullptr;
getattrofunc lookup_in_bound = nullptr;
PyTypeObject* bound_type = nullptr;

PyObject* get_doc(PyObject* self, void* /*closure*/) {
  return guarded<PyObject*>(nullptr, [&] {
    const nb::object function =
        Py_TYPE(self) == bound_type ? nb::getattr(self, "__func__") : nb::borrow(self);
    nb::object doc = find_in_dict(docs, function);
    return doc.is_valid() ? doc.release().ptr()
                          : lookup_in_function(function.ptr(), nb::str("__doc__").ptr());
  });
}

PyObject* get_signature(PyObject* self, void* /*closure*/) {
  return guarded<PyObject*>(
      nullptr, [&] { return python_side("signature_of")(nb::handle(self)).release().ptr(); });
}

PyObject* lookup(PyObject* self, PyObject* name) {
  if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "__doc__") == 0)
    return get_doc(self, nullptr);
  return (Py_TYPE(self) == bound_type ? lookup_in_bound : lookup_in_function)(self, name);
}

/// The type is this extension's alone, since it has its own NB_DOMAIN.
void add_attributes(PyTypeObject* type, getattrofunc& original) {
  static std::array<PyGetSetDef, 2> attributes{
      {{.name = "__doc__", .get = get_doc}, {.name = "__signature__", .get = get_signature}}};
  if (type->tp_getattro == lookup) return;
  original = std::exchange(type->tp_getattro, lookup);
  for (PyGetSetDef& attribute : attributes)
    nb::handle(type->tp_dict)[attribute.name] = own(PyDescr_NewGetSet(type, &attribute));
  PyType_Modified(type);
}

void visit_member(nb::handle member, c10::function_ref<void(nb::handle, vectorcallfunc&)> visit) {
  if (PyObject_TypeCheck(member.ptr(), &PyProperty_Type)) {
    visit_member(member.attr("fget"), visit);
    visit_member(member.attr("fset"), visit);
  } else if (Py_TYPE(member.ptr())->tp_vectorcall_offset > 0 && !PyType_Check(member.ptr()) &&
             std::string_view(type_of(member)).starts_with("nanobind.nb_")) {
    visit(member, entry_point_of(member));
  }
}

}  // namespace

void for_each_function(nb::handle module,
                       c10::function_ref<void(nb::handle, vectorcallfunc&)> visit) {
  for (const nb::handle member : module.attr("__dict__").attr("values")()) {
    visit_member(member, visit);
    if (!PyType_Check(member.ptr())) continue;
    for (const nb::handle inner : member.attr("__dict__").attr("values")())
      visit_member(inner, visit);
  }
}

void complete_functions(nb::module_& module) {
  docs = nb::dict().release().ptr();
  module.def(
      "set_doc",
      [](nb::handle function, const nb::str& text) { nb::handle{docs}[function] = text; },
      nb::arg("function"), nb::arg("text"), "Replaces the docstring of a compiled function.");
  for_each_function(module, wrap);

  const nb::object function = module.attr("set_doc");
  const nb::object method = nb::cpp_function([](nb::handle) {}, nb::is_method());
  bound_type = Py_TYPE(method.attr("__get__")(module).ptr());
  add_attributes(Py_TYPE(function.ptr()), lookup_in_function);
  add_attributes(Py_TYPE(method.ptr()), lookup_in_function);
  add_attributes(bound_type, lookup_in_bound);
}

void fail_keyword(const char* op, nb::handle keyword, nb::handle known) {
  const nb::object error = python_side("unknown_keyword")(op, keyword, known);
  PyErr_SetObject(PyExc_TypeError, error.ptr());
  throw nb::python_error();
}

}  // namespace tensorgrove::python
