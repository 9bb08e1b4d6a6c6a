#include "capture/bind.h"
#include "capture/inspector.h"
#include "capture/pattern.h"
#include "capture/traversal.h"
#include "tensorgrove/capture/graph.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove::python {
namespace {

/// Also tells which arguments a recording is for, and how to put its results together.
struct CallGuard final : StateGuard {
  void visit(Visitor visitor) const override {
    StateGuard::visit(visitor);
    arguments.visit(visitor);
    result.visit(visitor);
  }

  Pattern arguments, result;
};

/// One call of a captured function. `given` is the pair of its positional and keyword arguments.
class CapturedCall final : public PythonInspector {
 public:
  CapturedCall(nb::handle function, nb::handle given)
      : PythonInspector(function, /*is_vouched=*/true),
        function_(function),
        given_(given),
        arguments_(given, values_) {}

  nb::object run(capture::Cache& cache, int64_t& replays) {
    if (PythonInspector* outer = active()) {
      std::vector<nb::object> roots = arguments_.objects();
      roots.push_back(nb::borrow(function_));
      return outer->run_vouched(roots, [&] { return call_on(given_); });
    }
    const capture::Cache::Outcome outcome =
        cache.call([this](c10::ArrayRef<Value> values) { return call(values); }, values_, *this);
    if (outcome.replayed) {
      ++replays;
      const capture::Guard& guard = *outcome.replayed->guard;
      return static_cast<const CallGuard&>(guard).result.filled(outcome.results);
    }
    return result_.is_valid() ? result_ : result_pattern_.filled(outcome.results);
  }

  /// Whether it is for a CUDA graph, and nothing rules out any capture.
  bool is_for_graph() const {
    if (values_.empty()) return false;
    const Value& first = values_.front();
    return is_on_accelerator(first.is_tensor() ? first.tensor() : first_tensor(first.node())) &&
           active() == nullptr && capture::Modes().obstacle().empty();
  }

  /// Whether the function has changed a list or a dict among its arguments.
  bool has_changed_arguments() const {
    std::vector<Value> now;
    return result_.is_valid() &&
           !(Pattern(given_, now) == arguments_ && std::ranges::equal(now, values_, &Value::is));
  }

  nb::object call_on(nb::handle given) const {
    return own(PyObject_Call(function_.ptr(), PyTuple_GET_ITEM(given.ptr(), 0),
                             PyTuple_GET_ITEM(given.ptr(), 1)));
  }

 private:
  /// A recording passes other `values` than the caller's, and maps the results back.
  std::vector<Value> call(c10::ArrayRef<Value> values) {
    const bool are_given = !capture::is_recording() || values.data() == values_.data();
    const nb::object result = are_given ? call_on(given_) : call_on(arguments_.filled(values));
    std::vector<Value> results;
    result_pattern_ = Pattern(result, results);
    if (are_given) result_ = result;
    return results;
  }

  std::string inspect(c10::function_ref<void()> call) override {
    std::string refusal = PythonInspector::inspect(call);
    const std::vector<nb::object> objects = result_pattern_.objects();
    if (!refusal.empty() || objects.empty()) return refusal;
    return c10::str("it returns a ", type_of(objects[0]), ", which a replay could not make");
  }

  std::shared_ptr<const capture::Guard> guard(std::string& refusal) override {
    const auto guard = std::make_shared<CallGuard>();
    guard->arguments = arguments_;
    guard->result = result_pattern_;
    std::ranges::copy(arguments_.objects(), std::back_inserter(roots_));
    watch(*guard, refusal);
    return guard;
  }

  bool accepts(const capture::Guard& guard) const override {
    return static_cast<const CallGuard&>(guard).arguments == arguments_ && guard.holds();
  }

  nb::handle function_, given_;
  std::vector<Value> values_;
  Pattern arguments_, result_pattern_;
  /// What the function returned, if it got the caller's own arguments.
  nb::object result_;
};

/// The recordings of one function.
struct Recordings {
  Any call(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
    const nb::object given = nb::make_tuple(args, kwargs);
    CapturedCall call(function, given);
    has_used_graphs = call.is_for_graph();
    if (has_used_graphs) {
      if (!graphs.is_valid())
        graphs = nb::module_::import_("tensorgrove.nn._graphs").attr("Graphs")();
      return {nb::object(graphs)(function, args, kwargs)};
    }
    if (changes_arguments) return {call.call_on(given)};
    nb::object result = call.run(*cache, replays);
    changes_arguments = call.has_changed_arguments();
    return {std::move(result)};
  }

  std::optional<std::string> refusal() const {
    if (has_used_graphs && graphs.is_valid()) {
      const std::string reason = as_string(graphs.attr("refusal"));
      return reason.empty() ? std::nullopt : std::optional(reason);
    }
    if (changes_arguments) return "it changes a list or a dict that it is given";
    return cache->refusal().empty() ? std::nullopt : std::optional(cache->refusal());
  }

  void visit(Visitor visitor) const {
    cache->visit(visitor);
    if (graphs.is_valid()) visitor(graphs.ptr());
  }
  void clear() {
    std::exchange(cache, empty_cache());
    std::exchange(graphs, {});
  }

  static std::unique_ptr<capture::Cache> empty_cache() {
    return std::make_unique<capture::Cache>(capture::Cache::Trust::Vouched);
  }

  std::unique_ptr<capture::Cache> cache = empty_cache();
  bool changes_arguments = false;
  int64_t replays = 0;
  /// Made at the first call on an accelerator. Only Python can reach torch's CUDA graphs.
  nb::object graphs;
  bool has_used_graphs = false;
};

}  // namespace

bool is_recordings(nb::handle object) { return nb::isinstance<Recordings>(object); }

void bind_capture(nb::module_& module) {
  nb::class_<Recordings>(module, "Recordings", "The recordings of one captured function.",
                         nb::is_final(), traversal_of<Recordings>())
      .def(nb::init<>())
      .def(
          "call",
          [](Recordings& self, nb::handle function, nb::handle args, nb::handle kwargs) {
            return self.call(function, nb::cast<nb::tuple>(args), nb::cast<nb::dict>(kwargs));
          },
          "function"_a, "args"_a, "kwargs"_a)
      .def("refusal", &Recordings::refusal)
      .def_ro("replays", &Recordings::replays);
  bind_watch(module);
  module.def("set_capture", &set_capture, "enabled"_a,
             "Turns capture on or off, and returns the previous setting. Results are the same "
             "either way.");
}

}  // namespace tensorgrove::python
