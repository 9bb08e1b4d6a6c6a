#include "api/api.h"
#include "api/python_env.h"
#include "runtime/numpy_api.h"
#include "sims/codec.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

/// How a simulator's values map to entries. Immutable, so a step can hold it across Python calls.
struct Mapping {
  Codec action;
  /// Absent when only pixels are wanted.
  std::optional<Codec> observation;
  std::optional<Codec> pixels;
  c10::DimVector reward_shape;
  int64_t frame_skip = 1;
};

/// The keys of an output, in the order of its values. Flat ones share one key list for all outputs.
class OutputKeys {
 public:
  OutputKeys() = default;
  OutputKeys(const Mapping& mapping, std::initializer_list<Key> more) {
    for (const std::optional<Codec>* codec : {&mapping.observation, &mapping.pixels}) {
      for (const Codec::Leaf& leaf : *codec ? (*codec)->leaves() : c10::ArrayRef<Codec::Leaf>())
        paths_.push_back(leaf.key);
    }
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

bool is_true(nb::handle object) {
  const int truth = PyObject_IsTrue(object.ptr());
  if (truth < 0) throw nb::python_error();
  return truth != 0;
}

nb::tuple as_result(const char* method, const nb::object& result, size_t size) {
  const bool is_sequence = PyTuple_Check(result.ptr()) || PyList_Check(result.ptr());
  if (!is_sequence || nb::len(result) != size) {
    fail(ErrorKind::Runtime, "the simulator's ", method, "() must return ", size,
         " values, as in Gymnasium; got ",
         is_sequence ? std::to_string(nb::len(result)) : type_of(result));
  }
  return PyTuple_Check(result.ptr()) ? nb::borrow<nb::tuple>(result) : nb::tuple(result);
}

/// Drives a simulator with Gymnasium's interface, which the Python object holds as `_env`.
class GymEngine final : public PythonEnv {
 public:
  void connect(Mapping mapping) {
    const StepKeys& keys = step_keys();
    OutputKeys after_reset(mapping, {keys.done, keys.terminated, keys.truncated});
    OutputKeys after_step(mapping, {keys.reward, keys.done, keys.terminated, keys.truncated});
    link_ = std::make_shared<const Link>(Link{.mapping = std::move(mapping),
                                              .after_reset = std::move(after_reset),
                                              .after_step = std::move(after_step)});
  }

  TensorDict reset_simulator(nb::handle arguments) {
    static const Method method("reset");
    const auto link = connected();
    const nb::object bound = simulator().attr(method.name());
    const nb::tuple result = as_result(
        "reset", own(PyObject_VectorcallDict(bound.ptr(), nullptr, 0, arguments.ptr())), 2);
    has_been_reset = true;
    Values values = observe(link->mapping, result[0]);
    for (int i = 0; i < 3; ++i) values.emplace_back(flag(false));
    return with_info(link->after_reset.fill(values, header()), result[1]);
  }

  TensorDict step_simulator(const TensorDict& input) {
    static const Method method("step");
    const auto link = connected();
    const Mapping& mapping = link->mapping;
    if (!has_been_reset) reset_simulator({});
    const nb::object sim = simulator();
    c10::SmallVector<double, 4> total(c10::multiply_integers(mapping.reward_shape));
    nb::tuple result;
    bool terminated = false;
    bool truncated = false;
    for (int64_t frame = 0; frame < mapping.frame_skip && !terminated && !truncated; ++frame) {
      // Made anew for each frame: a simulator may keep its action, or clip it in place.
      const nb::object action = mapping.action.write(input);
      result = as_result(
          "step", own(PyObject_CallMethodOneArg(sim.ptr(), method.name().ptr(), action.ptr())), 5);
      add_reward(mapping, result[1], total);
      terminated = is_true(result[2]);
      truncated = is_true(result[3]);
    }
    Values values = observe(mapping, result[0]);
    const Tensor& reward =
        values.emplace_back(leaf::allocate(mapping.reward_shape, at::kFloat)).tensor();
    std::ranges::transform(total, reward.mutable_data_ptr<float>(),
                           [](double sum) { return static_cast<float>(sum); });
    for (const bool value : {terminated || truncated, terminated, truncated})
      values.emplace_back(flag(value));
    return with_info(link->after_step.fill(values, header()), result[4]);
  }

  bool has_been_reset = false;

 private:
  using Values = c10::SmallVector<Value, 8>;
  struct Link {
    Mapping mapping;
    OutputKeys after_reset;
    OutputKeys after_step;
  };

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

  Values observe(const Mapping& mapping, nb::handle raw) const {
    Values values;
    if (mapping.observation) mapping.observation->read(raw, values);
    if (mapping.pixels) mapping.pixels->read(simulator().attr("render")(), values);
    return values;
  }

  static void add_reward(const Mapping& mapping, nb::handle raw, std::span<double> total) {
    c10::SmallVector<double, 4> reward(total.size());
    if (total.size() == 1 && (PyFloat_Check(raw.ptr()) || PyLong_Check(raw.ptr()))) {
      reward[0] = load<double>(raw);
    } else if (const auto problem = read_array(raw, mapping.reward_shape, at::kDouble,
                                               reinterpret_cast<std::byte*>(reward.data()))) {
      fail(ErrorKind::Runtime, "the simulator's reward ", *problem);
    }
    for (size_t i = 0; i < total.size(); ++i) total[i] += reward[i];
  }

  TensorDict with_info(TensorDict output, nb::handle info) {
    static const Method attribute("info_dict_reader");
    const nb::object readers = self().attr(attribute.name());
    if (!is_true(readers)) return output;
    is_untouched_ = false;
    for (const nb::handle reader : readers) {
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
