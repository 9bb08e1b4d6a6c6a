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

/// For each part that a wrapper or a proxy owns, how many times it does.
using Holdings = std::unordered_map<const void*, size_t>;

/// The shared parts as they were when the collection began.
struct Census {
  std::unordered_map<const void*, Part> parts;
  std::unordered_map<PyObject*, Holdings> holdings;

  Census() = default;
  Census(const Census&) = delete;
  Census& operator=(const Census&) = delete;
  ~Census() {
    for (const auto& [identity, part] : parts) {
      if (part.proxy) reinterpret_cast<Proxy*>(part.proxy.ptr())->part = nullptr;
    }
  }
};

Census* census = nullptr;
PyTypeObject* proxy_type = nullptr;
std::vector<PyTypeObject*>& roots = *new std::vector<PyTypeObject*>;
inquiry clear_by_torch = nullptr;

/// Runs `visit`, and reports a proxy for each shared part that `holder` had and still has.
void visit_with_parts(PyObject* holder, c10::function_ref<void(Visitor)> visit, Visitor visitor) {
  Holdings left;
  if (const auto found = census->holdings.find(holder); found != census->holdings.end())
    left = found->second;
  const auto hear = [&](const SharedPart& part) {
    const auto held = left.find(part.identity);
    if (held == left.end() || held->second == 0) return;
    --held->second;
    visitor(census->parts.at(part.identity).proxy.ptr());
  };
  const PartListener listener(hear);
  visit(visitor);
}

int traverse_proxy(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  const Part* own = reinterpret_cast<Proxy*>(self)->part;
  if (own == nullptr || census == nullptr) return 0;
  int status = 0;
  const auto report = [&](void* object) {
    if (status == 0) status = visit(static_cast<PyObject*>(object), arg);
  };
  const auto hear = [&](const SharedPart& part) {
    if (part.identity != own->identity) return;
    // The census holds the proxy too. Reporting that reference lets the collector free what is in
    // the part, so all owners must be known. Threads without the GIL can change their number
    // between the collector's passes, so no other reference may depend on it.
    if (part.owners == own->references.size() + 1) report(self);
    visit_with_parts(self, part.visit, report);
  };
  const PartListener listener(hear);
  own->owner(report);
  return status;
}

void deallocate_proxy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  type->tp_free(self);
  Py_DECREF(type);
}

/// torch aborts if a tensor's wrapper is cleared while C++ holds the tensor. Left alone, the
/// wrapper is freed as soon as the rest of its cycle lets go.
int clear_tensor(PyObject* self) { return is_held_by_cpp(self) ? 0 : clear_by_torch(self); }

/// Whether the collector clears `tensor` through `clear_tensor`.
bool is_cleared_safely(PyObject* tensor) {
  // What every class statement gives, and which calls that of the first base with another.
  static const inquiry delegating =
      reinterpret_cast<PyTypeObject*>(registered_class("TensorDict").ptr())->tp_clear;
  const PyTypeObject* type = Py_TYPE(tensor);
  while (type->tp_clear == delegating) type = type->tp_base;
  return type->tp_clear == clear_tensor;
}

bool is_tracked(void* object) { return PyObject_GC_IsTracked(static_cast<PyObject*>(object)) != 0; }

/// Whether `tensor` has a hook or an attribute that can lead back to it.
bool can_be_in_cycle(PyObject* tensor) {
  const auto leads_on = [](PyObject* object, void* own_class) {
    return object != own_class && is_tracked(object) ? 1 : 0;
  };
  return Py_TYPE(tensor)->tp_traverse(tensor, leads_on, Py_TYPE(tensor)) != 0 &&
         is_cleared_safely(tensor);
}

/// What a visit came across.
struct Findings {
  Holdings holdings;
  bool has_tracked = false;
};

bool count_owner(Census& taken, const SharedPart& shared);

Findings explore(Census& taken, c10::function_ref<void(Visitor)> visit) {
  Findings found;
  const auto hear = [&](const SharedPart& part) {
    if (count_owner(taken, part)) ++found.holdings[part.identity];
  };
  const PartListener listener(hear);
  visit([&](void* object) { found.has_tracked = found.has_tracked || is_tracked(object); });
  return found;
}

/// Notes one owner of `shared`, and returns whether that has a proxy.
bool count_owner(Census& taken, const SharedPart& shared) {
  if (shared.is_tensor) {
    bool matters = false;
    shared.visit([&](void* tensor) { matters = can_be_in_cycle(static_cast<PyObject*>(tensor)); });
    if (!matters) return false;
  }
  const auto [place, is_new] = taken.parts.try_emplace(shared.identity);
  Part& part = place->second;
  if (is_new) {
    Findings found = explore(taken, shared.visit);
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
  // A class takes its instances' layout from this chain of bases.
  const PyTypeObject* type = Py_TYPE(object);
  if (std::cmp_less(type->tp_basicsize, sizeof(Wrapper))) return false;
  while (type->tp_base != nullptr && type->tp_base != &PyBaseObject_Type) type = type->tp_base;
  return std::ranges::find(roots, type) != roots.end();
}

/// Returns the number of objects that the collector tracks.
size_t take_census(nb::handle list_objects) {
  const auto objects = nb::borrow<nb::list>(list_objects());
  auto taken = std::make_unique<Census>();
  for (const nb::handle object : objects) {
    const Shared* target = is_wrapper(object.ptr()) ? as_wrapper(object).target : nullptr;
    if (target == nullptr) continue;
    Findings found = explore(*taken, [&](Visitor visitor) { target->visit(visitor); });
    if (!found.holdings.empty()) taken->holdings[object.ptr()] = std::move(found.holdings);
  }
  if (!taken->holdings.empty()) census = taken.release();
  return objects.size();
}

/// Whether a collection can find a cycle of old objects, and is worth a census of `population`.
bool is_thorough([[maybe_unused]] int generation, [[maybe_unused]] size_t population) {
#ifdef Py_GIL_DISABLED
  return true;
#else
#if PY_VERSION_HEX >> 16 == 0x030E
  // This collector makes only increments, one for about so many new objects. Each has all that the
  // proxies reach, since they are new.
  constexpr size_t kObjectsPerIncrement = 2000;
  static size_t made = 0;
  if (generation == 1 && (made += kObjectsPerIncrement) > population) {
    made = 0;
    return true;
  }
#endif
  return generation == 2;
#endif
}

void guard_tensor_clearing() {
  auto* base = reinterpret_cast<PyTypeObject*>(torch_module().attr("_C").attr("TensorBase").ptr());
  if (base->tp_clear != nullptr) clear_by_torch = std::exchange(base->tp_clear, clear_tensor);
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
            static size_t population = 0;
            const GlobalLock exclusive;
            delete std::exchange(census, nullptr);
            if (PyUnicode_CompareWithASCIIString(phase.ptr(), "start") == 0 &&
                is_thorough(nb::cast<int>(details[generation]), population))
              population = take_census(list_objects);
          },
          nb::name("tensorgrove_census")));
}

void add_wrapper_root(PyTypeObject* type) { roots.push_back(type); }

void visit_target(PyObject* wrapper, const Shared& target, Visitor visitor) {
  if (census == nullptr || !census->holdings.contains(wrapper)) return target.visit(visitor);
  visit_with_parts(wrapper, [&](Visitor each) { target.visit(each); }, visitor);
}

}  // namespace tensorgrove::python
