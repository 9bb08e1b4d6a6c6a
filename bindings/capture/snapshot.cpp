#include "capture/snapshot.h"

#include <atomic>

#include "capture/pattern.h"
#include "specs/spec_types.h"
#include "tensorgrove/capture/memory.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove::python {
namespace {

bool is_same(nb::handle now, nb::handle before) {
  return now.is(before) || is_same_constant(now, before);
}

bool has_items(PyObject* list, const std::vector<nb::object>& items) {
  if (PyList_GET_SIZE(list) != std::ssize(items)) return false;
  for (size_t at = 0; at < items.size(); ++at) {
    if (!is_same(PyList_GET_ITEM(list, at), items[at])) return false;
  }
  return true;
}

bool has_pairs(PyObject* dict, const std::vector<nb::object>& items) {
  if (2 * PyDict_GET_SIZE(dict) != std::ssize(items)) return false;
  Py_ssize_t position = 0;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (size_t at = 0; at < items.size(); at += 2) {
    if (PyDict_Next(dict, &position, &key, &value) == 0 || !is_same(key, items[at]) ||
        !is_same(value, items[at + 1]))
      return false;
  }
  return true;
}

/// CPython clears it when the class or one of its bases is assigned to.
unsigned int version_of(nb::handle cls) {
  return reinterpret_cast<PyTypeObject*>(cls.ptr())->tp_version_tag;
}

#if PY_VERSION_HEX >= 0x030C0000
/// Counts the changes of all dicts that a snapshot has ever held.
std::atomic<uint64_t> dict_changes = 0;

/// Negative if other libraries have taken all of CPython's watchers.
int dict_watcher() {
  static const int watcher = [] {
    const int added = PyDict_AddWatcher([](PyDict_WatchEvent, PyObject*, PyObject*, PyObject*) {
      dict_changes.fetch_add(1, std::memory_order_relaxed);
      return 0;
    });
    if (added < 0) PyErr_Clear();
    return added;
  }();
  return watcher;
}

/// Returns whether the watcher will hear of all changes to `dict`.
bool watch(nb::handle dict) {
  if (dict_watcher() < 0) return false;
  // CPython 3.13 tells no watcher of a store to an attribute that lies inside its instance.
  // Taking an item out and putting it back moves the attributes into the dict, for good.
  const auto is_split = [&] {
    return reinterpret_cast<PyDictObject*>(dict.ptr())->ma_values != nullptr;
  };
#ifndef Py_GIL_DISABLED
  if (is_split() && PyDict_GET_SIZE(dict.ptr()) > 0) {
    const nb::object item = dict.attr("popitem")();
    dict[item[0]] = item[1];
  }
#endif
  if (PyDict_Watch(dict_watcher(), dict.ptr()) != 0) throw nb::python_error();
  return !is_split();
}
#else
bool watch(nb::handle /*dict*/) { return true; }
#endif

/// The tensor's bytes. Empty unless it is contiguous and on the CPU.
std::string_view bytes_of(const Tensor& tensor) {
  if (!leaf::is_cpu_memory(tensor) || !tensor.is_contiguous()) return {};
  return {reinterpret_cast<const char*>(leaf::bytes(tensor)), tensor.nbytes()};
}

}  // namespace

Snapshot::Snapshot(nb::handle sources) {
  for (const nb::handle source : sources) add(source);
}

void Snapshot::add(nb::handle source) {
  const nb::object held = nb::borrow(source);
  if (PyList_Check(source.ptr())) {
    Items& list = lists_.emplace_back(Items{.source = held});
    for (const nb::handle item : nb::borrow<nb::list>(source))
      list.items.push_back(nb::borrow(item));
  } else if (PyDict_Check(source.ptr())) {
    Items& dict = (watch(source) ? dicts_ : unwatched_dicts_).emplace_back(Items{.source = held});
    for (const auto [key, value] : nb::borrow<nb::dict>(source))
      dict.items.insert(dict.items.end(), {nb::borrow(key), nb::borrow(value)});
  } else if (PyType_Check(source.ptr())) {
    // A lookup gives it a version, if it has none.
    static const nb::handle name = interned("__doc__");
    _PyType_Lookup(reinterpret_cast<PyTypeObject*>(source.ptr()), name.ptr());
    classes_.push_back({held, version_of(source)});
  } else if (is_tensor(source)) {
    const Tensor& tensor = as_tensor(source);
    tensors_.push_back({held, std::string(bytes_of(tensor)), capture::version_of(tensor)});
  } else if (PyTuple_Check(source.ptr())) {
    add_entry(source[0], source[1]);
  } else {
    const auto specs = load<Ref<Composite>>(source);
    specs->watch();
    specs_.push_back({specs, clone(specs), Composite::epoch()});
  }
}

void Snapshot::add_entry(nb::handle dict, nb::handle key) {
  if (!PyDict_Check(dict.ptr())) fail(ErrorKind::Type, "expected a dict, got ", type_of(dict));
  (watch(dict) ? entries_ : unwatched_entries_)
      .push_back({nb::borrow(dict), nb::borrow(key), find_in_dict(dict, key)});
}

uint64_t Snapshot::dict_version() const {
#if PY_VERSION_HEX >= 0x030C0000
  return dict_changes.load(std::memory_order_relaxed);
#else
  // Each dict has a version of its own, which only grows.
  const auto version = [](nb::handle dict) {
    return reinterpret_cast<PyDictObject*>(dict.ptr())->ma_version_tag;
  };
  uint64_t sum = 0;
  for (const Items& own : dicts_) sum += version(own.source);
  for (const Entry& own : entries_) sum += version(own.dict);
  return sum;
#endif
}

bool Snapshot::has_same_dicts() const {
  using std::ranges::all_of;
  const auto are_same = [](const std::vector<Items>& dicts, const std::vector<Entry>& entries) {
    return all_of(dicts, [](const Items& own) { return has_pairs(own.source.ptr(), own.items); }) &&
           all_of(entries, [](const Entry& own) {
             return is_same(find_in_dict(own.dict, own.key), own.value);
           });
  };
  if (const uint64_t version = dict_version(); version != dicts_seen_) {
    if (!are_same(dicts_, entries_)) return false;
    dicts_seen_ = version;
  }
  return are_same(unwatched_dicts_, unwatched_entries_);
}

bool Snapshot::is_current() const {
  using std::ranges::all_of;
  const auto has_values = [](const Values& own) {
    const Tensor& tensor = as_tensor(own.source);
    const std::string_view bytes = bytes_of(tensor);
    return bytes == own.bytes && (!bytes.empty() || capture::version_of(tensor) == own.version);
  };
  const auto has_specs = [](const Specs& own) {
    if (own.epoch != Composite::epoch() && !own.source->equals(*own.copy)) return false;
    own.epoch = Composite::epoch();
    return true;
  };
  return all_of(lists_, [](const Items& own) { return has_items(own.source.ptr(), own.items); }) &&
         has_same_dicts() &&
         all_of(classes_, [](const Class& own) { return version_of(own.source) == own.version; }) &&
         all_of(tensors_, has_values) && all_of(specs_, has_specs);
}

void Snapshot::visit(Visitor visitor) const {
  const auto report = [&](const nb::object& object) {
    if (object.is_valid()) visitor(object.ptr());
  };
  for (const std::vector<Items>* group : {&lists_, &dicts_, &unwatched_dicts_}) {
    for (const Items& own : *group) {
      report(own.source);
      std::ranges::for_each(own.items, report);
    }
  }
  for (const std::vector<Entry>* group : {&entries_, &unwatched_entries_}) {
    for (const Entry& own : *group) {
      for (const nb::object* part : {&own.dict, &own.key, &own.value}) report(*part);
    }
  }
  for (const Class& own : classes_) report(own.source);
  for (const Values& own : tensors_) report(own.source);
  for (const Specs& own : specs_) {
    own.source->visit_as_child(visitor);
    own.copy->visit_as_child(visitor);
  }
}

}  // namespace tensorgrove::python
