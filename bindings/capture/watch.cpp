// The checks of Python's code and state, for recordings that Python makes itself.

#include "capture/bind.h"
#include "capture/inspector.h"
#include "capture/traversal.h"

namespace tensorgrove::python {
namespace {

struct Watch {
  Watch(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
    PythonInspector inspector(function, /*is_vouched=*/true);
    refusal = inspector.inspect([&] { function(*args, **kwargs); });
    if (refusal.empty()) guard = inspector.guard(refusal);
  }

  bool holds() const { return refusal.empty() && guard && guard->holds(); }
  void visit(Visitor visitor) const {
    if (guard) guard->visit(visitor);
  }
  void clear() { std::exchange(guard, nullptr); }

  std::string refusal;
  std::shared_ptr<const capture::Guard> guard;
};

}  // namespace

void bind_watch(nb::module_& module) {
  nb::class_<Watch>(module, "Watch", "Calls a function, and then watches all that it could read.",
                    nb::is_final(), traversal_of<Watch>())
      .def(nb::init<nb::handle, const nb::tuple&, const nb::dict&>(), "function"_a, "args"_a,
           "kwargs"_a)
      .def("holds", &Watch::holds, "Whether nothing but the values in tensors has changed since.")
      .def_ro("refusal", &Watch::refusal, "Why the call cannot be replayed, or an empty text.");
}

}  // namespace tensorgrove::python
