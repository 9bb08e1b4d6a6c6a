#include "tensorgrove/transforms/transform.h"

#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {

Env& Context::required_parent(const char* name) const {
  if (parent == nullptr)
    fail(ErrorKind::Runtime, name,
         " acts on a running environment, and so only within a TransformedEnv");
  return *parent;
}

c10::DimVector Context::lead_of(const TensorDict& data) const {
  if (parent == nullptr) return {};
  const size_t rank = data.dim() - std::min(data.dim(), parent->batch_size().size());
  return pinned(ShapeRef(data.batch_size()).slice(0, rank));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): overrides pass it on
TensorDict Transform::replay(const Context& context, TensorDict rollout) {
  const Path next = step_keys().next;
  const TensorDict outcome = call(context, copy(rollout.child(next, "apply_to_rollout")));
  return set(call(context.tolerant(), exclude(rollout, next)), next, outcome);
}

TransformKeys TransformKeys::paired(const char* name) const {
  TransformKeys keys{in, out.empty() ? in : out, in_inv, out_inv.empty() ? in_inv : out_inv};
  if (keys.in.size() != keys.out.size())
    fail(ErrorKind::Value, name, ": the in_keys ", c10::ArrayRef(in),
         " do not pair up with the out_keys ", c10::ArrayRef(out));
  if (keys.in_inv.size() != keys.out_inv.size()) {
    fail(ErrorKind::Value, name, ": the in_keys_inv ", c10::ArrayRef(in_inv),
         " do not pair up with the out_keys_inv ", c10::ArrayRef(out_inv));
  }
  return keys;
}

Tensor read_tensor(const char* name, const Context& context, const TensorDict& data,
                   const Path& key) {
  return context.is_tolerant && !data.contains(key) ? Tensor() : data.tensor(key, name);
}

Ref<Spec> find_spec(const EnvSpecs& specs, Role role, const Path& key) {
  const Ref<Spec>* found = specs.full(role)->find(key);
  return found != nullptr ? *found : Ref<Spec>();
}

void put_spec(const EnvSpecs& specs, Role role, const Path& key, const Ref<Spec>& spec) {
  for (size_t length = 1; length < key.size(); ++length) {
    const Path prefix(PathRef(key).slice(0, length));
    for (const Role other : kRoles) {
      const Ref<Spec> model = find_spec(specs, other, prefix);
      if (as_composite(model) != nullptr && !find_spec(specs, role, prefix) &&
          starts_with(to_shape(spec->shape()), to_shape(model->shape())))
        specs.full(role)->set(prefix, make_ref<Composite>(model->shape(), model->device()));
    }
  }
  specs.full(role)->set(key, spec);
}

TensorDict for_each_dense(const TensorDict& data,
                          c10::function_ref<TensorDict(const TensorDict&)> action) {
  if (!data->is_lazy()) return action(data);
  return Lazy(data).map([&](const TensorDict& member) { return for_each_dense(member, action); });
}

}  // namespace tensorgrove
