#include "tensorgrove/env/check.h"

#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Path& key, const Parts&... parts) {
  fail(ErrorKind::Assertion, "check_env_specs: entry ", key, " ", parts...);
}

void check_tensor(const Path& key, const Spec& spec, const Tensor& tensor, size_t lead_rank,
                  bool check_dtype) {
  if (!spec.dtype() || spec.class_name() == "NonTensor")
    refuse(key, "is a tensor, but its spec is ", spec.class_name());
  const c10::IntArrayRef shape = tensor.sizes().slice(lead_rank);
  const auto fits = [](int64_t size, int64_t own) { return size == own || own == kRagged; };
  if (!std::ranges::equal(shape, spec.shape(), fits))
    refuse(key, "has shape ", shape, ", but its spec has ", c10::IntArrayRef(spec.shape()));
  const at::ScalarType dtype = spec.dtype().value_or(tensor.scalar_type());
  if (check_dtype && tensor.scalar_type() != dtype)
    refuse(key, "is ", dtype_name(tensor.scalar_type()), ", but its spec is ", dtype_name(dtype));
  const at::Device device = spec.device().value_or(tensor.device());
  if (tensor.device().type() != device.type())
    refuse(key, "is on ", tensor.device(), ", but its spec is on ", device);
  // A mask describes the environment's present state, not that of the recorded steps.
  const TensorDict parameters = spec.parameters();
  const Ref<Spec> unmasked = spec.rebuilt(exclude(parameters, Path("mask")), {});
  if (!unmasked->is_in(tensor.detach().to(dtype)))
    refuse(key, "has values outside its spec:\n", spec.repr());
}

/// Checks the entries of one step that `spec` names. Both lie at `path`.
void check_entries(const Path& path, const Ref<Spec>& spec, const Value& value, size_t lead_rank,
                   bool check_dtype) {
  const Composite* composite = as_composite(spec);
  if (!spec || (composite != nullptr && composite->leaves().empty())) return;
  if (composite == nullptr) {
    if (!value.defined()) refuse(path, "is in the specs, but not in the data");
    if (value.is_tensor()) return check_tensor(path, *spec, value.tensor(), lead_rank, check_dtype);
    if (!spec->is_in(value))
      refuse(path, "is ", value.description(), ", but its spec is ", spec->class_name());
  } else if (value.is_lazy() && value.node()->members()->dim >= lead_rank) {
    const Lazy stack(value.node());
    const auto rows = unbind(spec, static_cast<int64_t>(stack.dim() - lead_rank));
    for (size_t at = 0; at < stack.size(); ++at)
      check_entries(path, rows.at(at), stack[at], lead_rank, check_dtype);
  } else {
    for (const auto& [key, entry] : composite->items()) {
      check_entries(path / key, entry, value.is_nested() ? value.node().get(key) : Value(),
                    lead_rank, check_dtype);
    }
  }
}

}  // namespace

void check_env_specs(Env& env, const CheckOptions& options) {
  constexpr int64_t kSteps = 3;
  const TensorDict start = options.start.defined() ? copy(options.start) : TensorDict();
  const TensorDict data = rollout(env, kSteps, {.when_done = options.when_done, .start = start});
  const Key& next = step_keys().next;
  const std::vector now{Role::Observation, Role::Action, Role::State, Role::Done};
  std::vector later{Role::Observation, Role::Reward, Role::Done};
  // One that takes no actions, such as a stream of data, need not give the default reward.
  if (!env.specs().requires_rewards() && env.specs().full(Role::Action)->empty() &&
      !data.contains(Path(next) / step_keys().reward))
    std::erase(later, Role::Reward);
  for_each_stored(data, [&](const Trail& trail, const Value&) {
    const Path path = trail.path();
    const bool is_later = path.front() == next;
    const auto names_it = [&](Role role) {
      return env.specs().full(role)->find(PathRef(path).slice(is_later ? 1 : 0)) != nullptr;
    };
    // State entries are optional in the outcome of a step.
    if (std::ranges::none_of(is_later ? later : now, names_it) && !names_it(Role::State))
      refuse(path, "is in the data, but not in the specs");
  });
  const size_t lead_rank = data.dim() - 1 - env.batch_size().size();
  // An entry that is both goes by its spec as an observation.
  const Ref<Composite> state = env.specs().copy().full(Role::State);
  for (const Path& key : env.specs().plan()->keys_of(Role::Observation)) {
    if (state->find(key) != nullptr) state->pop(key);
  }
  for (const TensorDict& step : unbind(data, -1)) {
    for (const Role role : now) {
      check_entries({}, role == Role::State ? Ref<Spec>(state) : env.specs().full(role), step,
                    lead_rank, options.check_dtype);
    }
    for (const Role role : later)
      check_entries(next, env.specs().full(role), step.get(next), lead_rank, options.check_dtype);
  }
}

}  // namespace tensorgrove
