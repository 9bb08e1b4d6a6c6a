#include "tensorgrove/transforms/transformed_env.h"

#include "api/api.h"
#include "api/spec_types.h"
#include "api/stage.h"
#include "tensorgrove/specs/transform.h"
#include "tensorgrove/transforms/mapping.h"
#include "tensorgrove/transforms/values.h"
#include "tensorgrove/transforms/vec_norm.h"

namespace tensorgrove::python {
namespace {

/// A transform whose hooks are Python's. The environment's shell keeps it alive.
class PythonTransform final : public Transform {
 public:
  explicit PythonTransform(nb::handle transform) : transform_(transform) {}

  TensorDict step(const Place& /*place*/, const TensorDict& input, TensorDict next) override {
    static const Method method("_step");
    return returned(method, hook(method)(to_python(input), to_python(next)));
  }

  TensorDict reset(const Place& /*place*/, const TensorDict& input, TensorDict fresh) override {
    static const Method method("_reset");
    return returned(method, hook(method)(to_python(input), to_python(fresh)));
  }

  TensorDict before_reset(const Place& /*place*/, TensorDict input) override {
    static const Method method("_reset_env_preprocess");
    const nb::object result = hook(method)(to_python(input));
    return result.is_none() ? TensorDict() : returned(method, result);
  }

  TensorDict invert(const Place& /*place*/, TensorDict input) override {
    static const Method method("_inv_call");
    return returned(method, hook(method)(to_python(input)));
  }

  void transform_specs(const Place& /*place*/, EnvSpecs& specs) override {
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
  bool is_foreign() const override { return true; }

 private:
  nb::object hook(const Method& method) const {
    const nb::object transform = transform_();
    if (transform.is_none())
      fail(ErrorKind::Runtime, "a transform was removed while its environment was using it");
    return transform.attr(method.name());
  }

  nb::weakref transform_;
};

class TransformedEngine final : public Engine<TransformedEnv> {
 public:
  using TransformedEnv::set_base;

 private:
  std::vector<TransformPtr> list_transforms() override {
    std::vector<TransformPtr> transforms;
    for (const nb::handle stage : shell().self().attr("_list_stages")()) {
      transforms.push_back(nb::isinstance<python::Stage>(stage)
                               ? nb::cast<python::Stage&>(stage).transform
                               : std::make_shared<PythonTransform>(stage));
    }
    return transforms;
  }
};

/// The place of a Python transform, which holds its environments while it lives.
class PlaceOf {
 public:
  explicit PlaceOf(nb::handle transform)
      : parent_(load<std::optional<Ref<Env>>>(transform.attr("parent")).value_or(Ref<Env>())),
        owner_(load<std::optional<Ref<Env>>>(transform.attr("container")).value_or(Ref<Env>())),
        place_{.parent = parent_.get(),
               .owner = owner_.get(),
               .is_tolerant = is_true(transform.attr("missing_tolerance"))} {}

  const Place& operator*() const { return place_; }

 private:
  Ref<Env> parent_;
  Ref<Env> owner_;
  Place place_;
};

Role as_role(const std::string& name) {
  constexpr std::array<std::string_view, 5> kNames{"observation", "action", "reward", "done",
                                                   "state"};
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) fail(ErrorKind::Value, "there is no role ", name);
  return static_cast<Role>(found - kNames.begin());
}

/// What the transform makes of one role's specs, the others being those of its parent.
Ref<Composite> transform_role(const Stage& self, nb::handle shell, const std::string& name,
                              const Ref<Composite>& given) {
  const PlaceOf place(shell);
  Env* parent = (*place).parent;
  const bool has_parent = parent != nullptr && parent->batch_size() == given->shape();
  EnvSpecs specs =
      has_parent ? parent->specs().copy() : EnvSpecs::exact(given->shape(), given->device());
  specs.set(as_role(name), clone(given));
  self.transform->transform_specs((*place).tolerant(), specs);
  return Ref(as_composite(clone(specs.full(as_role(name)))));
}

template <class Kind>
const Kind& as_kind(const Stage& stage) {
  const auto* kind = dynamic_cast<const Kind*>(stage.transform.get());
  if (kind == nullptr) fail(ErrorKind::Type, "this transform has no such method");
  return *kind;
}

void bind_stage(nb::module_& module) {
  nb::class_<Stage> type(module, "Stage",
                         "A compiled transform. `shell` is the Transform that made it.",
                         nb::is_final());
  using OnData = TensorDict (Transform::*)(const Place&, TensorDict);
  for (const auto& [name, hook] : {std::pair<const char*, OnData>{"call", &Transform::call},
                                   {"invert", &Transform::invert},
                                   {"forward", &Transform::forward},
                                   {"replay", &Transform::replay}}) {
    type.def(
        name,
        [hook](const Stage& self, nb::handle shell, const TensorDict& data) {
          return (*self.transform.*hook)(*PlaceOf(shell), data);
        },
        "shell"_a, "data"_a);
  }
  using OnOutput = TensorDict (Transform::*)(const Place&, const TensorDict&, TensorDict);
  for (const auto& [name, hook] :
       {std::pair<const char*, OnOutput>{"step", &Transform::step}, {"reset", &Transform::reset}}) {
    type.def(
        name,
        [hook](const Stage& self, nb::handle shell, const TensorDict& input,
               const TensorDict& output) {
          return (*self.transform.*hook)(*PlaceOf(shell), input, output);
        },
        "shell"_a, "input"_a, "output"_a);
  }
  type.def(
          "before_reset",
          [](const Stage& self, nb::handle shell, const std::optional<TensorDict>& input) {
            return Any{to_python(
                self.transform->before_reset(*PlaceOf(shell), input.value_or(TensorDict())))};
          },
          "shell"_a, "input"_a.none())
      .def(
          "map",
          [](const Stage& self, nb::handle shell, const Tensor& tensor, bool is_inverse) {
            const Mapping::Rule& rule = as_kind<Mapping>(self).rule();
            const Mapping::Function& function = is_inverse ? rule.invert : rule.apply;
            return function ? function(*PlaceOf(shell), tensor) : tensor;
          },
          "shell"_a, "tensor"_a, "inverse"_a)
      .def(
          "moments",
          [](const Stage& self, const Path& key) {
            const auto [loc, scale] = as_kind<transforms::VecNorm>(self).moments(key);
            return Tuple<Tensor>{{loc, scale}};
          },
          "key"_a)
      .def("transform_role", &transform_role, "shell"_a, "role"_a, "specs"_a)
      .def_prop_rw(
          "is_tolerant", [](const Stage& self) { return self.transform->is_tolerant; },
          [](const Stage& self, bool value) { self.transform->is_tolerant = value; });
}

}  // namespace

void bind_transformed_env(nb::module_& module) {
  using Self = const Ref<TransformedEngine>&;
  bind_stage(module);
  engine_type<TransformedEngine>(module, "TransformedBase",
                                 "The compiled methods of TransformedEnv.")
      .def(
          "_set_base", [](Self self, const Ref<Env>& base) { self->set_base(base); }, "base"_a)
      .def("_invalidate", [](Self self) { self->invalidate(); });
  module.def(
      "keys_of_dtype",
      [](const Ref<Env>& env, at::ScalarType dtype) {
        const TransformKeys keys = transforms::keys_of_dtype(env->specs(), dtype);
        return Tuple<std::vector<Path>>{{keys.in, keys.in_inv}};
      },
      "env"_a, "dtype"_a);
}

}  // namespace tensorgrove::python
