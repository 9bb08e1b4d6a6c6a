#include "envs/adapters/gym_dynamics.h"
#include "envs/bind.h"
#include "envs/python_env.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

/// The keys of an output, in the order of its values. Flat ones share one key list for all outputs.
class OutputKeys {
 public:
  OutputKeys(const GymMapping& mapping, std::initializer_list<Key> more) {
    std::ranges::transform(mapping.observed(), std::back_inserter(paths_), &Codec::Leaf::key);
    paths_.insert(paths_.end(), more.begin(), more.end());
    for (const Path& path : paths_) {
      if (std::ranges::count(paths_, path) > 1)
        fail(ErrorKind::Value, "the observation's key ", path, " is already taken");
      if (path.size() == 1) flat_.append(path.front(), {});
    }
  }

  TensorDict fill(std::span<Value> values, Header header) const {
    TORCH_INTERNAL_ASSERT(values.size() == paths_.size());
    if (flat_.size() == paths_.size()) {
      Entries entries = flat_.blank();
      for (size_t i = 0; i < values.size(); ++i) entries.value(i) = std::move(values[i]);
      return make_node(std::move(header), std::move(entries));
    }
    std::vector<Item> entries;
    entries.reserve(values.size());
    for (size_t i = 0; i < values.size(); ++i)
      entries.push_back({.path = paths_[i], .value = std::move(values[i])});
    return make_tensordict(entries, std::move(header));
  }

 private:
  std::vector<Path> paths_;
  Entries flat_;
};

Tensor flag(bool value) {
  Tensor tensor = leaf::allocate({1}, at::kBool);
  *tensor.mutable_data_ptr<bool>() = value;
  return tensor;
}

/// All that an engine knows of its simulator. Immutable, so a step can hold it across Python calls.
struct Link {
  explicit Link(GymMapping given, const StepKeys& keys = step_keys())
      : mapping(std::move(given)),
        after_reset(mapping, {keys.done, keys.terminated, keys.truncated}),
        after_step(mapping, {keys.reward, keys.done, keys.terminated, keys.truncated}) {}

  void allocate_observations(Codec::Buffers& buffers) const {
    if (mapping.observation) mapping.observation->allocate(buffers);
    if (mapping.pixels) mapping.pixels->allocate(buffers);
    buffers.link();
  }

  GymMapping mapping;
  OutputKeys after_reset;
  OutputKeys after_step;
};

nb::object simulator_of(const Env& env) {
  static const Method attribute("_env");
  return PyHooks(env).self().attr(attribute.name());
}

/// Drives a simulator with Gymnasium's interface, which the Python object holds as `_env`.
class PyGymEnv final : public PyEnv<Env> {
 public:
  void connect(GymMapping mapping) { link_ = std::make_shared<const Link>(std::move(mapping)); }

  TensorDict own_reset(const TensorDict& /*input*/, const ResetOptions& options) override {
    const nb::object arguments = options.arguments ? to_python(options.arguments) : nb::object();
    const auto link = connected();
    Codec::Buffers output;
    link->allocate_observations(output);
    const nb::object info = reset_gym(simulator_of(*this), link->mapping, arguments, output.slots);
    has_been_reset = true;
    for (int i = 0; i < 3; ++i) output.values.emplace_back(flag(false));
    return with_info(link->after_reset.fill(output.values, header()), info);
  }

  TensorDict own_step(const TensorDict& input) override {
    const auto link = connected();
    if (!has_been_reset) own_reset({}, {});
    Codec::Buffers action;
    link->mapping.action.gather(input, action);
    action.link();
    Codec::Buffers output;
    link->allocate_observations(output);
    Tensor reward = leaf::allocate(link->mapping.reward_shape, at::kFloat);
    nb::object info;
    const auto [terminated, truncated] =
        step_gym(simulator_of(*this), link->mapping, action.slots, output.slots,
                 reward.mutable_data_ptr<float>(), info);
    output.values.emplace_back(std::move(reward));
    for (const bool value : {terminated || truncated, terminated, truncated})
      output.values.emplace_back(flag(value));
    return with_info(link->after_step.fill(output.values, header()), info);
  }

  bool returns_fresh_tensors() const override { return is_untouched(); }

  bool has_been_reset = false;

 private:
  std::shared_ptr<const Link> connected() const {
    if (!link_)
      fail(ErrorKind::Runtime, "the environment has no simulator: its __init__ has not run");
    if (is_closed) fail(ErrorKind::Runtime, "the environment is closed");
    return link_;
  }

  Header header() {
    const std::optional<at::Device> device = specs().device();
    return {.device = device && device->is_cpu() ? device : std::nullopt};
  }

  nb::object readers() const {
    static const Method attribute("info_dict_reader");
    return hooks().self().attr(attribute.name());
  }

  TensorDict with_info(TensorDict output, nb::handle info) {
    const nb::object all = readers();
    if (!nb::bool_(all)) return output;
    mark_touched();
    for (const nb::handle reader : all) {
      const nb::object result = reader(info, to_python(output));
      if (!result.is_none()) output = as_container(result);
    }
    return output;
  }

  std::shared_ptr<const Link> link_;
};

std::optional<Codec> as_codec(const char* what, nb::handle layout) {
  if (layout.is_none()) return std::nullopt;
  return Codec(what, layout);
}

void bind_codec(nb::module_& module) {
  nb::class_<Codec>(module, "Codec", "Translates between a simulator's values and entries.",
                    nb::is_final())
      .def(
          "__init__",
          [](Codec* self, const std::string& what, nb::handle layout) {
            new (self) Codec(what, layout);
          },
          "what"_a, "layout"_a)
      .def(
          "read",
          [](const Codec& self, nb::handle raw) {
            Codec::Buffers buffers;
            self.allocate(buffers);
            buffers.link();
            self.read(raw, buffers.slots.data());
            std::vector<Item> entries;
            for (const Codec::Leaf& leaf : self.leaves())
              entries.push_back({.path = leaf.key, .value = buffers.values[entries.size()]});
            return make_tensordict(entries);
          },
          "raw"_a.none())
      .def(
          "write",
          [](const Codec& self, const TensorDict& entries) {
            Codec::Buffers buffers;
            self.gather(entries, buffers);
            buffers.link();
            return Any{self.write(buffers.slots.data())};
          },
          "tensordict"_a);
}

}  // namespace

void bind_gym(nb::module_& module) {
  using Self = const Ref<PyGymEnv>&;
  bind_codec(module);
  env_subtype<PyGymEnv>(module, "GymBase", "The compiled methods of GymWrapper.")
      .def(
          "_connect",
          [](Self self, nb::handle action, nb::handle observation, nb::handle pixels,
             const c10::DimVector& reward_shape, int64_t frame_skip) {
            if (frame_skip < 1)
              fail(ErrorKind::Value, "frame_skip must be at least 1, got ", frame_skip);
            check_sizes("reward", to_shape(reward_shape));
            self->connect({.action = Codec("action", action),
                           .observation = as_codec("simulator's observation", observation),
                           .pixels = as_codec("simulator's image", pixels),
                           .reward_shape = reward_shape,
                           .frame_skip = frame_skip});
          },
          "action"_a, "observation"_a.none(), "pixels"_a.none(), "reward_shape"_a, "frame_skip"_a)
      .property(
          "_has_been_reset", "Whether the simulator can be stepped.",
          [](Self self) { return self->has_been_reset; },
          [](Self self, bool value) { self->has_been_reset = value; });
}

}  // namespace tensorgrove::python
