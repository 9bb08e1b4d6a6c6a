#include "api/api.h"
#include "api/python_env.h"
#include "sims/gym_dynamics.h"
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

class GymSlots final : public SlotDynamics {
 public:
  GymSlots(nb::object simulator, std::shared_ptr<const Link> link)
      : simulator_(std::move(simulator)), link_(std::move(link)) {
    for (const Codec::Leaf& leaf : link_->mapping.action.leaves()) action_keys.push_back(leaf.key);
    for (const Codec::Leaf& leaf : link_->mapping.observed()) observation_keys.push_back(leaf.key);
  }

  void reset(Slots observations) override {
    reset_gym(simulator_, link_->mapping, {}, observations);
  }

  Outcome step(Slots actions, Slots observations, float* reward) override {
    nb::object info;
    return step_gym(simulator_, link_->mapping, actions, observations, reward, info);
  }

 private:
  nb::object simulator_;
  std::shared_ptr<const Link> link_;
};

/// Drives a simulator with Gymnasium's interface, which the Python object holds as `_env`.
class GymEngine final : public PythonEnv {
 public:
  void connect(GymMapping mapping) { link_ = std::make_shared<const Link>(std::move(mapping)); }

  TensorDict reset_simulator(nb::handle arguments) {
    const auto link = connected();
    Codec::Buffers output;
    link->allocate_observations(output);
    const nb::object info = reset_gym(simulator(), link->mapping, arguments, output.slots);
    has_been_reset = true;
    for (int i = 0; i < 3; ++i) output.values.emplace_back(flag(false));
    return with_info(link->after_reset.fill(output.values, header()), info);
  }

  TensorDict step_simulator(const TensorDict& input) {
    const auto link = connected();
    if (!has_been_reset) reset_simulator({});
    Codec::Buffers action;
    link->mapping.action.gather(input, action);
    action.link();
    Codec::Buffers output;
    link->allocate_observations(output);
    Tensor reward = leaf::allocate(link->mapping.reward_shape, at::kFloat);
    nb::object info;
    const auto [terminated, truncated] =
        step_gym(simulator(), link->mapping, action.slots, output.slots,
                 reward.mutable_data_ptr<float>(), info);
    output.values.emplace_back(std::move(reward));
    for (const bool value : {terminated || truncated, terminated, truncated})
      output.values.emplace_back(flag(value));
    return with_info(link->after_step.fill(output.values, header()), info);
  }

  std::shared_ptr<SlotDynamics> slot_dynamics() override {
    static const std::array methods{Method("_reset"),      Method("_step"),
                                    Method("reset"),       Method("step"),
                                    Method("rand_action"), Method("step_and_maybe_reset")};
    const auto link = link_;
    if (!link) return nullptr;
    const bool has_objects = std::ranges::any_of(
        link->mapping.action.leaves(), [](const Codec::Leaf& leaf) { return !leaf.dtype; });
    if (has_objects || nb::bool_(readers()) ||
        std::ranges::any_of(methods, [&](const Method& method) { return is_overridden(method); }))
      return nullptr;
    return std::make_shared<GymSlots>(simulator(), link);
  }

  bool has_been_reset = false;

 private:
  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) override {
    static const Method method("_reset");
    is_untouched_ = !is_overridden(method);
    if (!is_untouched_) return PythonEnv::on_reset(input, options);
    return reset_simulator(options.arguments ? to_python(options.arguments) : nb::object());
  }

  TensorDict on_step(const TensorDict& input) override {
    static const Method method("_step");
    is_untouched_ = !is_overridden(method);
    return is_untouched_ ? step_simulator(input) : PythonEnv::on_step(input);
  }

  bool returns_fresh_tensors() const override { return is_untouched_; }

  std::shared_ptr<const Link> connected() const {
    if (!link_)
      fail(ErrorKind::Runtime, "the environment has no simulator: its __init__ has not run");
    if (is_closed) fail(ErrorKind::Runtime, "the environment is closed");
    return link_;
  }

  nb::object simulator() const {
    static const Method attribute("_env");
    return self().attr(attribute.name());
  }

  Header header() {
    const std::optional<at::Device> device = specs().device();
    return {.device = device && device->is_cpu() ? device : std::nullopt};
  }

  nb::object readers() const {
    static const Method attribute("info_dict_reader");
    return self().attr(attribute.name());
  }

  TensorDict with_info(TensorDict output, nb::handle info) {
    const nb::object all = readers();
    if (!nb::bool_(all)) return output;
    is_untouched_ = false;
    for (const nb::handle reader : all) {
      const nb::object result = reader(info, to_python(output));
      if (!result.is_none()) output = as_container(result);
    }
    return output;
  }

  std::shared_ptr<const Link> link_;
  /// Whether no Python code had a hand in the latest output.
  bool is_untouched_ = false;
};

GymEngine& as_gym(const Ref<PythonEnv>& env) {
  auto* engine = dynamic_cast<GymEngine*>(env.get());
  if (engine == nullptr)
    fail(ErrorKind::Type, "expected a Gym environment, got ", type_of(env->self()));
  return *engine;
}

/// `layout` is None, or has the `leaves` and the `root` of a Codec.
std::optional<Codec> as_codec(const char* what, nb::handle layout) {
  if (layout.is_none()) return std::nullopt;
  return Codec(what, layout.attr("leaves"), layout.attr("root"));
}

}  // namespace

void bind_gym(nb::module_& module) {
  using Self = const Ref<PythonEnv>&;
  const Type type(module, "GymBase", "The compiled methods of GymWrapper.", &env_type);
  register_engine(type, [] { return Ref<PythonEnv>(make_ref<GymEngine>()); });
  type.def(
          "_connect",
          [](Self self, nb::handle action, nb::handle observation, nb::handle pixels,
             const c10::DimVector& reward_shape, int64_t frame_skip) {
            if (frame_skip < 1)
              fail(ErrorKind::Value, "frame_skip must be at least 1, got ", frame_skip);
            check_sizes("reward", to_shape(reward_shape));
            as_gym(self).connect(
                {.action = Codec("action", action.attr("leaves"), action.attr("root")),
                 .observation = as_codec("simulator's observation", observation),
                 .pixels = as_codec("simulator's image", pixels),
                 .reward_shape = reward_shape,
                 .frame_skip = frame_skip});
          },
          "action"_a, "observation"_a.none(), "pixels"_a.none(), "reward_shape"_a, "frame_skip"_a)
      .property(
          "_has_been_reset", "Whether the simulator can be stepped.",
          [](Self self) { return as_gym(self).has_been_reset; },
          [](Self self, bool value) { as_gym(self).has_been_reset = value; })
      .def(
          "_reset",
          [](Self self, nb::handle /*input*/, const nb::kwargs& arguments) {
            return as_gym(self).reset_simulator(arguments);
          },
          "tensordict"_a = nb::none(), "kwargs"_a)
      .def(
          "_step",
          [](Self self, const TensorDict& input) { return as_gym(self).step_simulator(input); },
          "tensordict"_a);
}

}  // namespace tensorgrove::python
