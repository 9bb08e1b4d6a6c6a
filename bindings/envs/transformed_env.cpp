#include "tensorgrove/transforms/transformed_env.h"

#include "capture/traversal.h"
#include "envs/bind.h"
#include "envs/stage.h"
#include "specs/spec_types.h"
#include "tensorgrove/specs/transform.h"
#include "tensorgrove/transforms/dtypes.h"
#include "tensorgrove/transforms/mapping.h"
#include "tensorgrove/transforms/values.h"
#include "tensorgrove/transforms/vec_norm.h"

namespace tensorgrove::python {
namespace {

/// A transform whose hooks are Python's.
class PythonTransform final : public Transform {
 public:
  explicit PythonTransform(nb::handle transform)
      : transform_(transform),
        prefers_inv_(is_true(transform.attr("_prefers_inv")())),
        is_member_(is_true(transform.attr("_is_listed"))) {}

  TensorDict step(const Context& /*context*/, const TensorDict& input, TensorDict next) override {
    static const Method method("_step");
    return returned(method, hook(method)(to_python(input), to_python(next)));
  }

  TensorDict reset(const Context& /*context*/, const TensorDict& input, TensorDict fresh) override {
    static const Method method("_reset");
    return returned(method, hook(method)(to_python(input), to_python(fresh)));
  }

  TensorDict before_reset(const Context& /*context*/, TensorDict input) override {
    static const Method method("_reset_env_preprocess");
    const nb::object result = hook(method)(to_python(input));
    return result.is_none() ? TensorDict() : returned(method, result);
  }

  TensorDict preempt_reset(const Context& /*context*/, const TensorDict& input) override {
    static const Method method("_preempt_reset");
    const nb::object result = hook(method)(to_python(input));
    return result.is_none() ? TensorDict() : returned(method, result);
  }

  TensorDict invert(const Context& /*context*/, TensorDict input) override {
    static const Method inv("inv");
    static const Method inv_call("_inv_call");
    const Method& method = prefers_inv_ ? inv : inv_call;
    return returned(method, hook(method)(to_python(input)));
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    static const Method method("_transform_specs");
    const nb::tuple result(
        hook(method)(wrap_spec(clone(specs.input())), wrap_spec(clone(specs.output()))));
    EnvSpecs changed =
        EnvSpecs::exact(as_sizes(result[2]), load<std::optional<at::Device>>(result[3]));
    changed.set_all(*load<Ref<Composite>>(result[0]));
    changed.set_all(*load<Ref<Composite>>(result[1]));
    changed.maskings = specs.maskings;
    specs.assign(changed.copy());
  }

  bool inverts() const override { return true; }
  /// It is `inv` that makes the copy: that of the Compose, for a member of one.
  bool inverts_in_place() const override { return prefers_inv_ && !is_member_; }
  bool is_foreign() const override { return true; }

 private:
  nb::object hook(const Method& method) const { return transform_.method(method.name()); }

  WeakTransform transform_;
  bool prefers_inv_;
  bool is_member_;
};

/// Makes its stages anew when it finds that their Python transforms have changed.
class PyTransformedEnv final : public PyEnv<TransformedEnv> {
 public:
  using TransformedEnv::set_base;

  /// A rollout steps right after this, so that step need not look for changes again. A wrapping
  /// environment may run user code in between.
  TensorDict rand_action(const TensorDict& input) override {
    TensorDict result = PyEnv::rand_action(input);
    has_just_looked_ = !is_wrapped() && !hooks().overrides(env_methods().rand_action);
    return result;
  }
  TensorDict step(const TensorDict& input) override {
    const Stepping stepping(*this);
    return PyEnv::step(input);
  }
  std::pair<TensorDict, TensorDict> step_and_maybe_reset(const TensorDict& input) override {
    const Stepping stepping(*this);
    return PyEnv::step_and_maybe_reset(input);
  }

  void visit(Visitor visitor) const override {
    PyEnv::visit(visitor);
    transforms_seen_.visit(visitor);
    for (const nb::object& stage : stages_) visitor(stage.ptr());
  }

 private:
  /// Looks for changes once, where a step would look at each use of the specs.
  class Stepping {
   public:
    explicit Stepping(PyTransformedEnv& env) : env_(env) {
      if (!std::exchange(env_.has_just_looked_, false)) env_.look_for_changes();
      ++env_.steps_under_way_;
    }
    Stepping(const Stepping&) = delete;
    Stepping& operator=(const Stepping&) = delete;
    ~Stepping() { --env_.steps_under_way_; }

   private:
    PyTransformedEnv& env_;
  };

  void look_for_changes() {
    has_just_looked_ = false;
    if (steps_under_way_ == 0 && !transforms_seen_.is_current()) invalidate();
  }

  void refresh_specs(EnvSpecs& specs) override {
    look_for_changes();
    PyEnv::refresh_specs(specs);
  }

  std::vector<TransformPtr> list_transforms() override {
    // Transforms may ask for the specs while these are worked out.
    const Snapshot outdated = std::exchange(transforms_seen_, {});
    std::vector<TransformPtr> transforms;
    std::vector<nb::object> stages;
    for (const nb::handle stage : hooks().self().attr("_list_stages")()) {
      if (nb::isinstance<python::Stage>(stage)) {
        transforms.push_back(nb::cast<python::Stage&>(stage).transform);
        stages.push_back(nb::borrow(stage));
      } else {
        transforms.push_back(std::make_shared<PythonTransform>(stage));
      }
    }
    stages_.swap(stages);
    return transforms;
  }

  void on_derived() override {
    Snapshot seen(hooks().self().attr("_watched")());
    std::swap(transforms_seen_, seen);
  }

  Snapshot transforms_seen_;
  /// The Python objects of the stages. They report what their transforms hold to the cycle
  /// collector, so they must outlive the pipeline.
  std::vector<nb::object> stages_;
  int steps_under_way_ = 0;
  bool has_just_looked_ = false;
};

/// The Context of a Python transform. It keeps the environments that it points to alive.
class ContextOf {
 public:
  explicit ContextOf(nb::handle transform)
      : parent_(load<std::optional<Ref<Env>>>(transform.attr("parent")).value_or(Ref<Env>())),
        owner_(load<std::optional<Ref<Env>>>(transform.attr("container")).value_or(Ref<Env>())),
        context_{.parent = parent_.get(),
                 .owner = owner_.get(),
                 .is_tolerant = is_true(transform.attr("missing_tolerance"))} {}

  const Context& operator*() const { return context_; }

 private:
  Ref<Env> parent_;
  Ref<Env> owner_;
  Context context_;
};

Role as_role(const std::string& name) {
  constexpr std::array<std::string_view, 5> kNames{"observation", "action", "reward", "done",
                                                   "state"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail(ErrorKind::Value, "there is no role ", name);
  return static_cast<Role>(found - kNames.begin());
}

/// What the transform makes of one role's specs, the others being those of its parent.
Ref<Composite> transform_role(const Stage& self, nb::handle transform, const std::string& name,
                              const Ref<Composite>& given) {
  const ContextOf context(transform);
  Env* parent = (*context).parent;
  const bool has_parent = parent != nullptr && parent->batch_size() == given->shape();
  EnvSpecs specs =
      has_parent ? parent->specs().copy() : EnvSpecs::exact(given->shape(), given->device());
  specs.set(as_role(name), clone(given));
  self.transform->transform_specs((*context).tolerant(), specs);
  return Ref(as_composite(clone(specs.full(as_role(name)))));
}

template <class Kind>
const Kind& as_kind(const Stage& stage) {
  const auto* kind = dynamic_cast<const Kind*>(stage.transform.get());
  if (kind == nullptr) fail(ErrorKind::Type, "this transform has no such method");
  return *kind;
}

void bind_statistics(nb::class_<Stage>& type) {
  using transforms::VecNorm;
  type.def(
          "moments",
          [](const Stage& self, const Path& key) {
            const auto [loc, scale, row_rank] = as_kind<VecNorm>(self).moments(key);
            return Any{nb::make_tuple(to_python(loc), to_python(scale), row_rank)};
          },
          "key"_a)
      .def(
          "denormalise",
          [](const Stage& self, const TensorDict& data) {
            return as_kind<VecNorm>(self).denormalise(data);
          },
          "data"_a)
      .def(
          "as_moments",
          [](const Stage& self, const TensorDict& source) {
            return as_kind<VecNorm>(self).as_moments(source);
          },
          "source"_a)
      .def(
          "overwrite",
          [](const Stage& self, const TensorDict& source) {
            as_kind<VecNorm>(self).overwrite(source);
          },
          "source"_a);
}

void bind_stage(nb::module_& module) {
  nb::class_<Stage> type(module, "Stage",
                         "A compiled transform. `transform` is the Transform that made it.",
                         nb::is_final(), traversal_of<Stage>());
  bind_statistics(type);
  using OnData = TensorDict (Transform::*)(const Context&, TensorDict);
  for (const auto& [name, hook] : {std::pair<const char*, OnData>{"call", &Transform::call},
                                   {"invert", &Transform::invert},
                                   {"forward", &Transform::forward},
                                   {"replay", &Transform::replay}}) {
    type.def(
        name,
        [hook](const Stage& self, nb::handle transform, const TensorDict& data) {
          return (*self.transform.*hook)(*ContextOf(transform), data);
        },
        "transform"_a, "data"_a);
  }
  using OnOutput = TensorDict (Transform::*)(const Context&, const TensorDict&, TensorDict);
  for (const auto& [name, hook] :
       {std::pair<const char*, OnOutput>{"step", &Transform::step}, {"reset", &Transform::reset}}) {
    type.def(
        name,
        [hook](const Stage& self, nb::handle transform, const TensorDict& input,
               const TensorDict& output) {
          return (*self.transform.*hook)(*ContextOf(transform), input, output);
        },
        "transform"_a, "input"_a, "output"_a);
  }
  const auto def_on_request = [&](const char* name, auto hook) {
    type.def(
        name,
        [hook](const Stage& self, nb::handle transform, const std::optional<TensorDict>& input) {
          return Any{to_python(
              (*self.transform.*hook)(*ContextOf(transform), input.value_or(TensorDict())))};
        },
        "transform"_a, "input"_a.none());
  };
  def_on_request("before_reset", &Transform::before_reset);
  def_on_request("preempt_reset", &Transform::preempt_reset);
  type.def("is_current", [](const Stage& self) { return self.settings.is_current(); })
      .def(
          "map",
          [](const Stage& self, nb::handle transform, const Tensor& tensor, bool is_inverse) {
            const Mapping::Rule& rule = as_kind<Mapping>(self).rule();
            const Mapping::Function& function = is_inverse ? rule.invert : rule.apply;
            return function ? function(*ContextOf(transform), tensor) : tensor;
          },
          "transform"_a, "tensor"_a, "inverse"_a)
      .def("transform_role", &transform_role, "transform"_a, "role"_a, "specs"_a)
      .def_prop_rw(
          "is_tolerant", [](const Stage& self) { return self.transform->is_tolerant; },
          [](const Stage& self, bool value) { self.transform->is_tolerant = value; });
}

}  // namespace

void bind_transformed_env(nb::module_& module) {
  using Self = const Ref<PyTransformedEnv>&;
  bind_stage(module);
  env_subtype<PyTransformedEnv>(module, "TransformedBase",
                                "The compiled methods of TransformedEnv.")
      .def(
          "_set_base", [](Self self, const Ref<Env>& base) { self->set_base(base); }, "base"_a)
      .property("_replayed_passes", "How many passes through the transforms have been replays.",
                [](Self self) { return self->replayed_passes; })
      .def("_mark_wrapped", [](Self self) { self->mark_wrapped(); })
      .def("_invalidate", [](Self self) { self->invalidate(); });
  module.def(
      "keys_of_dtype",
      [](const Ref<Env>& env, at::ScalarType dtype) {
        const TransformKeys keys = transforms::keys_of_dtype(env->specs(), dtype);
        return Tuple<std::vector<Path>>{{keys.in, keys.in_inv}};
      },
      "env"_a, "dtype"_a);
  module.def(
      "checked_cast",
      [](const std::string& name, const Tensor& tensor, at::ScalarType dtype) {
        return transforms::checked_cast(name.c_str(), tensor, dtype);
      },
      "name"_a, "tensor"_a, "dtype"_a);
}

}  // namespace tensorgrove::python
