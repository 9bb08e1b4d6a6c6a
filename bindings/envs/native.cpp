#include "envs/bind.h"
#include "envs/python_env.h"
#include "tensorgrove/sims/classic_control.h"
#include "tensorgrove/sims/native_env.h"

namespace tensorgrove::python {
namespace {

class PyNativeEnv final : public PyEnv<NativeEnv> {
 public:
  void start(const std::string& name, const NativeOptions& options) { open(name, options); }
  // NOLINTNEXTLINE(bugprone-parent-virtual-call): the override would call Python, which calls this
  void seed_simulator(uint64_t seed) { NativeEnv::on_seed(seed); }

  TensorDict own_reset(const TensorDict& input, const ResetOptions& options) override {
    if (options.arguments) {
      const auto arguments = nb::borrow<nb::kwargs>(to_python(options.arguments));
      Options given("reset", arguments);
      const nb::handle seed = given.given("seed");
      given.finish();
      if (seed.is_valid()) hooks().self().attr("set_seed")(seed);
    }
    return PyEnv::own_reset(input, options);
  }

 private:
  void without_host(c10::function_ref<void()> work) override {
    const nb::gil_scoped_release released;
    work();
  }
};

}  // namespace

void bind_native(nb::module_& module) {
  using Self = const Ref<PyNativeEnv>&;
  env_subtype<PyNativeEnv>(module, "NativeBase", "The compiled methods of NativeEnv.")
      .def(
          "_open",
          [](Self self, const std::string& name, std::optional<int64_t> num_envs,
             int64_t num_threads, bool is_categorical, std::optional<int64_t> max_episode_steps,
             std::optional<at::Device> device) {
            self->start(name, {num_envs, num_threads, is_categorical, max_episode_steps, device});
          },
          "name"_a, "num_envs"_a.none(), "num_threads"_a, "categorical_action_encoding"_a,
          "max_episode_steps"_a.none(), "device"_a.none())
      .def(
          "_set_seed",
          [](Self self, std::optional<uint64_t> seed) {
            if (seed) self->seed_simulator(*seed);
          },
          "seed"_a.none())
      .property(
          "state",
          "A copy of the state variables, as doubles in a last dimension. It can be assigned.",
          [](Self self) { return self->state(); },
          [](Self self, const Tensor& state) { self->set_state(state); })
      .property(
          "_checkpoint", "All the state that later steps depend on.",
          [](Self self) { return self->checkpoint(); },
          [](Self self, const TensorDict& checkpoint) { self->restore(checkpoint); });
  module.def("native_names", [] {
    const std::vector<std::string_view> names = native::classic_control_names();
    return std::vector<std::string>(names.begin(), names.end());
  });
}

}  // namespace tensorgrove::python
