#include <c10/util/ScopeExit.h>

#include "capture/inspector.h"
#include "capture/traversal.h"
#include "collectors/bind.h"
#include "envs/policies.h"
#include "envs/python_env.h"
#include "tensorgrove/collectors/collector.h"

namespace tensorgrove::python {
namespace {

using Device = std::optional<at::Device>;

/// A collector whose batches may come from a Python function, such as one that asks workers.
class SourcedCollector final : public Collector {
 public:
  SourcedCollector(Env& env, CollectorOptions options, nb::handle source)
      : Collector(env, std::move(options)), source_(source) {}

  TensorDict collect(int64_t steps, bool is_random) override {
    if (source_.is_none()) return Collector::collect(steps, is_random);
    return as_source("Collector", source_(steps, is_random));
  }

 private:
  nb::handle source_;
};

/// Owns the Python objects that the collector borrows.
class PythonCollector {
 public:
  PythonCollector(nb::handle env, nb::handle policy, int64_t frames_per_batch, int64_t total_frames,
                  int64_t init_random_frames, bool reset_at_each_iter, bool set_truncated,
                  bool track_traj_ids, Device policy_device, Device storing_device,
                  nb::handle take_ids, nb::handle postproc, nb::handle store, nb::handle source) {
    for (const nb::handle object : {env, policy, take_ids, postproc, store, source})
      owned_.push_back(nb::borrow(object));
    CollectorOptions options{
        .policy = as_policy(policy),
        .capture_policy = true,
        .inspector = std::make_shared<PythonInspector>(policy, /*is_vouched=*/false),
        .frames_per_batch = frames_per_batch,
        .total_frames = total_frames,
        .init_random_frames = init_random_frames,
        .reset_at_each_iter = reset_at_each_iter,
        .set_truncated = set_truncated,
        .track_traj_ids = track_traj_ids,
        .policy_device = policy_device,
        .storing_device = storing_device};
    if (!take_ids.is_none())
      options.take_ids = [=](int64_t count) { return nb::cast<int64_t>(take_ids(count)); };
    if (!postproc.is_none()) {
      options.postproc = [=](const TensorDict& batch) {
        return as_source("Collector: postproc", postproc(to_python(batch)));
      };
    }
    if (!store.is_none()) options.store = [=](const TensorDict& batch) { store(to_python(batch)); };
    core_ = std::make_unique<SourcedCollector>(*as_env(env), std::move(options), source);
  }

  Collector& core() const {
    if (!core_) fail(ErrorKind::Runtime, "the collector is being freed");
    return *core_;
  }

  /// The routing is given anew for each batch, since a module may have got a hook.
  Any with_routing(nb::handle routing, c10::function_ref<TensorDict(Collector&)> action) {
    if (std::exchange(is_collecting_, true))
      fail(ErrorKind::Runtime, "the collector is in mid-batch. Use it from one thread at a time.");
    const auto finish = c10::make_scope_exit([&] {
      is_collecting_ = false;
      if (core_) core_->set_routing({});
    });
    core().set_routing(as_routing(routing));
    const TensorDict batch = action(core());
    return {batch.defined() ? to_python(batch) : nb::none()};
  }

  void visit(Visitor visitor) const {
    for (const nb::object& object : owned_) visitor(object.ptr());
    if (core_) core_->visit(visitor);
  }
  void clear() {
    std::exchange(core_, {});
    std::exchange(owned_, {});
  }

 private:
  std::vector<nb::object> owned_;
  std::unique_ptr<Collector> core_;
  bool is_collecting_ = false;
};

}  // namespace

void bind_collectors(nb::module_& module) {
  using Self = PythonCollector;
  nb::class_<Self> type(module, "Collector", "The loop behind `collectors.Collector`.",
                        nb::is_final(), traversal_of<Self>());
  type.def(nb::init<nb::handle, nb::handle, int64_t, int64_t, int64_t, bool, bool, bool, Device,
                    Device, nb::handle, nb::handle, nb::handle, nb::handle>(),
           "env"_a, "policy"_a.none(), "frames_per_batch"_a, "total_frames"_a = -1,
           "init_random_frames"_a = 0, "reset_at_each_iter"_a = false, "set_truncated"_a = false,
           "track_traj_ids"_a = true, "policy_device"_a = nb::none(),
           "storing_device"_a = nb::none(), "take_ids"_a = nb::none(), "postproc"_a = nb::none(),
           "store"_a = nb::none(), "source"_a = nb::none())
      .def(
          "next",
          [](Self& self, nb::handle routing) {
            return self.with_routing(routing, [](Collector& core) { return core.next(); });
          },
          "routing"_a.none())
      .def(
          "collect",
          [](Self& self, int64_t steps, bool is_random, nb::handle routing) {
            return self.with_routing(
                routing, [&](Collector& core) { return core.collect(steps, is_random); });
          },
          "steps"_a, "is_random"_a, "routing"_a.none())
      .def_prop_ro("steps_per_batch",
                   [](const Self& self) { return self.core().steps_per_batch(); })
      .def_prop_rw(
          "input",
          [](const Self& self) {
            const TensorDict& input = self.core().input();
            return Any{input.defined() ? to_python(input) : nb::none()};
          },
          [](const Self& self, const std::optional<TensorDict>& input) {
            self.core().set_input(input.value_or(TensorDict()));
          },
          nb::for_setter("input"_a.none()));
  using Progress = Collector::Progress;
  for (const auto& [name, field] : {std::pair("frames", &Progress::frames),
                                    {"batches", &Progress::batches},
                                    {"next_traj_id", &Progress::next_traj_id}}) {
    type.def_prop_rw(
        name, [field = field](const Self& self) { return self.core().progress.*field; },
        [field = field](const Self& self, int64_t count) { self.core().progress.*field = count; });
  }
}

}  // namespace tensorgrove::python
