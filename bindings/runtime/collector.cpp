#include "runtime/collector.h"

#include <algorithm>
#include <array>
#include <unordered_map>
#include <utility>
#include <vector>

#include "runtime/global_lock.h"
#include "runtime/wrapper.h"
#include "tensorgrove/core/sharing.h"

namespace tensorgrove::python {
namespace {

struct Part;

struct Proxy {
  PyObject ob_base;
  /// Null once the collection has ended.
  const Part* part;
};

struct Part {
  const void* identity = nullptr;
  PartOwner owner;
  /// Null if the part holds nothing that can be in a cycle.
  nb::object proxy;
  /// One reference to the proxy for each owner that was found.
  std::vector<nb::object> references;
};

/// The number of references that one wrapper or proxy has to each shared part.
using Holdings = std::unordered_map<const void*, size_t>;

/// The shared parts as they were when the collection began.
struct Snapshot {
  std::unordered_map<const void*, Part> parts;
  std::unordered_map<PyObject*, Holdings> holdings;

  Snapshot() = default;
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot() {
    for (const auto& [identity, part] : parts) {
      if (part.proxy) reinterpret_cast<Proxy*>(part.proxy.ptr())->part = nullptr;
    }
  }
};

Snapshot* snapshot = nullptr;
PyTypeObject* proxy_type = nullptr;
std::vector<PyTypeObject*>& roots = *new std::vector<PyTypeObject*>;
inquiry torch_clear = nullptr;

/// Runs `visit`, and reports the proxy of each shared part that `holder` has held since the
/// snapshot.
void visit_with_parts(PyObject* holder, c10::function_ref<void(Visitor)> visit, Visitor visitor) {
  Holdings left;
  if (const auto found = snapshot->holdings.find(holder); found != snapshot->holdings.end())
    left = found->second;
  const auto on_part = [&](const SharedPart& part) {
    const auto held = left.find(part.identity);
    if (held == left.end() || held->second == 0) return;
    --held->second;
    visitor(snapshot->parts.at(part.identity).proxy.ptr());
  };
  const PartListener listener(on_part);
  visit(visitor);
}

int traverse_proxy(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const Part* own = reinterpret_cast<Proxy*>(self)->part;
  if (own == nullptr || snapshot == nullptr) return 0;
  int status = 0;
  const auto report = [&](void* object) {
    if (status == 0) status = visit(static_cast<PyObject*>(object), arg);
  };
  const auto on_part = [&](const SharedPart& part) {
    if (part.identity != own->identity) return;
    // The snapshot holds the proxy too. Once that reference is reported, the collector may free the
    // part's contents, so it is reported only if all owners were found. No other reference may
    // depend on the number of owners, which threads without the GIL can change during a collection.
    if (part.owners == own->references.size() + 1) report(self);
    visit_with_parts(self, part.visit, report);
  };
  const PartListener listener(on_part);
  own->owner(report);
  return status;
}

void deallocate_proxy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  type->tp_free(self);
  Py_DECREF(type);
}

/// torch aborts if a tensor's wrapper is cleared while C++ holds the tensor. Such a wrapper is
/// skipped, and is freed when the rest of its cycle has been cleared.
int clear_tensor(PyObject* self) { return is_held_by_cpp(self) ? 0 : torch_clear(self); }

/// Whether the collector clears `tensor` through `clear_tensor`.
bool is_cleared_safely(PyObject* tensor) {
  // The `tp_clear` of all classes defined in Python. It calls the first other one among the bases.
  static const inquiry subtype_clear =
      reinterpret_cast<PyTypeObject*>(registered_class("TensorDict").ptr())->tp_clear;
  const PyTypeObject* type = Py_TYPE(tensor);
  while (type->tp_clear == subtype_clear) type = type->tp_base;
  return type->tp_clear == clear_tensor;
}

bool is_tracked(void* object) { return PyObject_GC_IsTracked(static_cast<PyObject*>(object)) != 0; }

/// Whether `tensor` has a hook or an attribute that can lead back to it.
bool can_be_in_cycle(PyObject* tensor) {
  const auto is_other_tracked = [](PyObject* object, void* own_class) {
    return object != own_class && is_tracked(object) ? 1 : 0;
  };
  return Py_TYPE(tensor)->tp_traverse(tensor, is_other_tracked, Py_TYPE(tensor)) != 0 &&
         is_cleared_safely(tensor);
}

/// The shared parts that a visit found, and whether it found an object that the collector tracks.
struct ScanResult {
  Holdings holdings;
  bool has_tracked = false;
};

bool count_owner(Snapshot& taken, const SharedPart& shared);

ScanResult scan(Snapshot& taken, c10::function_ref<void(Visitor)> visit) {
  ScanResult found;
  const auto on_part = [&](const SharedPart& part) {
    if (count_owner(taken, part)) ++found.holdings[part.identity];
  };
  const PartListener listener(on_part);
  visit([&](void* object) { found.has_tracked = found.has_tracked || is_tracked(object); });
  return found;
}

/// Records one owner of `shared`, and returns whether the part has a proxy.
bool count_owner(Snapshot& taken, const SharedPart& shared) {
  if (shared.is_tensor) {
    bool may_be_in_cycle = false;
    shared.visit(
        [&](void* tensor) { may_be_in_cycle = can_be_in_cycle(static_cast<PyObject*>(tensor)); });
    if (!may_be_in_cycle) return false;
  }
  const auto [place, is_new] = taken.parts.try_emplace(shared.identity);
  Part& part = place->second;
  if (is_new) {
    ScanResult found = scan(taken, shared.visit);
    if (!found.has_tracked && found.holdings.empty()) return false;
    part.identity = shared.identity;
    part.owner = shared.own();
    part.proxy = own(proxy_type->tp_alloc(proxy_type, 0));
    reinterpret_cast<Proxy*>(part.proxy.ptr())->part = &part;
    if (!found.holdings.empty()) taken.holdings[part.proxy.ptr()] = std::move(found.holdings);
  }
  if (part.proxy) part.references.push_back(part.proxy);
  return part.proxy.is_valid();
}

bool is_wrapper(PyObject* object) {
  // `tp_base` leads to the class that defines the instance's memory layout.
  const PyTypeObject* type = Py_TYPE(object);
  if (std::cmp_less(type->tp_basicsize, sizeof(Wrapper))) return false;
  while (type->tp_base != nullptr && type->tp_base != &PyBaseObject_Type) type = type->tp_base;
  return std::ranges::find(roots, type) != roots.end();
}

/// Sets `snapshot`, and returns the number of objects that the collector tracks.
size_t take_snapshot(nb::handle list_objects) {
  const auto objects = nb::borrow<nb::list>(list_objects());
  auto taken = std::make_unique<Snapshot>();
  for (const nb::handle object : objects) {
    const Shared* target = is_wrapper(object.ptr()) ? as_wrapper(object).target : nullptr;
    if (target == nullptr) continue;
    ScanResult found = scan(*taken, [&](Visitor visitor) { target->visit(visitor); });
    if (!found.holdings.empty()) taken->holdings[object.ptr()] = std::move(found.holdings);
  }
  if (!taken->holdings.empty()) snapshot = taken.release();
  return objects.size();
}

/// Whether this collection can free cycles of old objects, and so needs a snapshot.
bool is_full_collection([[maybe_unused]] int generation, [[maybe_unused]] size_t object_count) {
#ifdef Py_GIL_DISABLED
  return true;
#else
#if PY_VERSION_HEX >> 16 == 0x030E
  // Python 3.14 collects in increments, one for about this many new objects. The proxies are new,
  // so an increment includes all that they reach. A snapshot visits every object, so it is taken
  // only once the new objects outnumber those of the last one.
  constexpr size_t kObjectsPerIncrement = 2000;
  static size_t made = 0;
  if (generation == 1 && (made += kObjectsPerIncrement) > object_count) {
    made = 0;
    return true;
  }
#endif
  return generation == 2;
#endif
}

void guard_tensor_clearing() {
  auto* base = reinterpret_cast<PyTypeObject*>(torch_module().attr("_C").attr("TensorBase").ptr());
  if (base->tp_clear != nullptr) torch_clear = std::exchange(base->tp_clear, clear_tensor);
}

}  // namespace

void install_collector() {
  static std::array<PyType_Slot, 3> slots{{
      {Py_tp_dealloc, reinterpret_cast<void*>(deallocate_proxy)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse_proxy)},
      {},
  }};
  static PyType_Spec spec{"tensorgrove._C.SharedPart", sizeof(Proxy), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots.data()};
  proxy_type = reinterpret_cast<PyTypeObject*>(own(PyType_FromSpec(&spec)).release().ptr());
  guard_tensor_clearing();
  const nb::module_ gc = nb::module_::import_("gc");
  const nb::handle list_objects = nb::object(gc.attr("get_objects")).release();
  const nb::handle generation = interned("generation");
  gc.attr("callbacks")
      .attr("append")(nb::cpp_function(
          [=](const nb::str& phase, const nb::dict& details) {
            static size_t object_count = 0;
            const GlobalLock lock;
            delete std::exchange(snapshot, nullptr);
            if (PyUnicode_CompareWithASCIIString(phase.ptr(), "start") == 0 &&
                is_full_collection(nb::cast<int>(details[generation]), object_count))
              object_count = take_snapshot(list_objects);
          },
          nb::name("tensorgrove_shared_parts")));
}

void add_wrapper_root(PyTypeObject* type) { roots.push_back(type); }

void visit_target(PyObject* wrapper, const Shared& target, Visitor visitor) {
  if (snapshot == nullptr || !snapshot->holdings.contains(wrapper)) return target.visit(visitor);
  visit_with_parts(wrapper, [&](Visitor each) { target.visit(each); }, visitor);
}

}  // namespace tensorgrove::python
