#include "envs/adapters/guards.h"

#include <algorithm>

namespace tensorgrove::python {
namespace {

/// The items of one of the tuples in the lists of `declared`.
PyObject* part(nb::handle entry, Py_ssize_t at) {
  PyObject* item = PyTuple_GetItem(entry.ptr(), at);
  if (item == nullptr) throw nb::python_error();
  return item;
}

}  // namespace

Guards::Guards(nb::handle declared) {
  for (const nb::handle entry : declared.attr("instances").attr("values")()) {
    PyObject* object = part(entry, 0);
    const nb::handle type = part(entry, 1);
    // A class gets its version when an attribute is looked up in it.
    nb::hasattr(type, "step");
    auto* cls = reinterpret_cast<PyTypeObject*>(type.ptr());
    Instance& instance = instances_.emplace_back(Instance{object, cls, cls->tp_version_tag, {}});
    const nb::handle values = part(entry, 3);
    for (const nb::handle key : nb::handle(part(entry, 2)))
      instance.attributes.emplace_back(key.ptr(), find_in_dict(values, key).ptr());
  }
  for (const nb::handle entry : declared.attr("items"))
    items_.push_back({part(entry, 0), part(entry, 1), part(entry, 2)});
  for (const nb::handle entry : declared.attr("lists"))
    lists_.emplace_back(part(entry, 0), part(entry, 1));
  for (const nb::handle entry : declared.attr("pointers")) {
    pointers_.emplace_back(reinterpret_cast<const uintptr_t*>(nb::cast<uintptr_t>(entry[0])),
                           nb::cast<uintptr_t>(entry[1]));
  }
}

bool Guards::Instance::holds() const {
  if (Py_TYPE(object) != type || type->tp_version_tag != version) return false;
  const nb::object dict = own(PyObject_GenericGetDict(object, nullptr));
  const nb::ft_object_guard lock(dict);
  if (PyDict_GET_SIZE(dict.ptr()) != std::ssize(attributes)) return false;
  Py_ssize_t position = 0;
  return std::ranges::all_of(attributes, [&](const auto& expected) {
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    return PyDict_Next(dict.ptr(), &position, &key, &value) != 0 && key == expected.first &&
           (expected.second == nullptr || value == expected.second);
  });
}

bool Guards::hold() const {
  const auto has_item = [](const Item& item) {
    return find_in_dict(item.dict, item.key).ptr() == item.value;
  };
  const auto has_contents = [](const auto& entry) {
    const auto& [list, contents] = entry;
    const nb::ft_object_guard lock(list);
    return std::equal(PySequence_Fast_ITEMS(list), PySequence_Fast_ITEMS(list) + Py_SIZE(list),
                      PySequence_Fast_ITEMS(contents),
                      PySequence_Fast_ITEMS(contents) + Py_SIZE(contents));
  };
  return std::ranges::all_of(instances_, &Instance::holds) &&
         std::ranges::all_of(items_, has_item) && std::ranges::all_of(lists_, has_contents) &&
         std::ranges::all_of(pointers_, [](const auto& it) { return *it.first == it.second; });
}

bool Guards::is_complete() const {
  return std::ranges::count(instances_, 0U, &Instance::version) == 0;
}

}  // namespace tensorgrove::python
