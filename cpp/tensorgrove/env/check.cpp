#include "tensorgrove/env/check.h"

#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Path& key, const Parts&... parts) {
  fail(ErrorKind::Assertion, "check_env_specs: entry ", key, " ", parts...);
}

void check_entry(const Path& key, const Spec& spec, const TensorDict& data, size_t env_rank,
                 bool check_dtype) {
  const Value value = data.get(key);
  if (!value.defined()) refuse(key, "is in the specs, but not in the data");
  if (!value.is_tensor()) {
    if (!spec.is_in(value))
      refuse(key, "is ", value.description(), ", but its spec is ", spec.class_name());
    return;
  }
  if (!spec.dtype()) refuse(key, "is a tensor, but its spec is ", spec.class_name());
  // Time goes in front, so that a step's shape is what remains.
  const Tensor steps = value.tensor().detach().movedim(static_cast<int64_t>(data.dim()) - 1, 0);
  const c10::IntArrayRef shape = steps.sizes().slice(data.dim() - env_rank);
  if (shape != c10::IntArrayRef(spec.shape()))
    refuse(key, "has shape ", shape, ", but its spec has ", c10::IntArrayRef(spec.shape()));
  const at::ScalarType dtype = spec.dtype().value_or(steps.scalar_type());
  if (check_dtype && steps.scalar_type() != dtype)
    refuse(key, "is ", dtype_name(steps.scalar_type()), ", but its spec is ", dtype_name(dtype));
  const at::Device device = spec.device().value_or(steps.device());
  if (steps.device().type() != device.type())
    refuse(key, "is on ", steps.device(), ", but its spec is on ", device);
  if (!spec.is_in(steps.to(dtype))) refuse(key, "has values outside its spec:\n", spec.repr());
}

}  // namespace

void check_env_specs(Env& env, const CheckOptions& options) {
  constexpr int64_t kSteps = 3;
  const TensorDict start = options.start.defined() ? copy(options.start) : TensorDict();
  const TensorDict data = rollout(env, kSteps, {.when_done = options.when_done, .start = start});
  const TensorDict expected = env.fake_tensordict();
  for (const Item& item : leaves(data)) {
    if (!expected.contains(item.path)) refuse(item.path, "is in the data, but not in the specs");
  }
  const auto plan = env.specs().plan();
  const auto check_roles = [&](const Path& prefix, std::initializer_list<Role> roles) {
    for (const Role role : roles) {
      for (const auto& [key, spec] : plan->leaves_of(role)) {
        // A mask describes the environment's present state, not that of the recorded steps.
        const TensorDict parameters = spec->parameters();
        const Ref<Spec> unmasked = parameters.contains("mask")
                                       ? spec->rebuilt(exclude(parameters, Path("mask")), {})
                                       : spec;
        check_entry(prefix / key, *unmasked, data, env.batch_size().size(), options.check_dtype);
      }
    }
  };
  check_roles({}, {Role::Observation, Role::Action, Role::State, Role::Done});
  check_roles(step_keys().next, {Role::Observation, Role::Reward, Role::Done});
}

}  // namespace tensorgrove
