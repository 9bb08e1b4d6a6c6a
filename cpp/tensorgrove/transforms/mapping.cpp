#include "tensorgrove/transforms/mapping.h"

#include <ATen/ops/tensor.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/stacked.h"
#include "tensorgrove/specs/transform.h"
#include "tensorgrove/transforms/dtypes.h"

namespace tensorgrove {
namespace {

using Function = c10::function_ref<Tensor(const Tensor&)>;

SpecOptions options_of(const Tensor& tensor) {
  return {.dtype = tensor.scalar_type(), .device = tensor.device()};
}

Ref<Spec> between(const Tensor& one, const Tensor& other) {
  Tensor low = transforms::lesser(one, other);
  Tensor high = transforms::greater(one, other);
  if (low.is_floating_point()) {
    // NaN comes from an infinite bound times zero.
    low = low.masked_fill(low.isnan(), -INFINITY);
    high = high.masked_fill(high.isnan(), INFINITY);
  }
  return bounded(low, high, low.sizes(), options_of(low));
}

/// For a spec with sizes that vary: tries two sizes, to see which dimensions of the result do.
Ref<Spec> mapped_dynamic(const Spec& spec, Function function) {
  const Tensor zero = spec.zero().tensor();
  const auto probe = [&](int64_t size) {
    c10::DimVector sizes = spec.shape();
    std::ranges::replace(sizes, kRagged, size);
    return function(zero.expand(sizes).contiguous());
  };
  const Tensor small = probe(2);
  const Tensor large = probe(3);
  c10::DimVector shape(small.sizes());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    shape[dim] = shape[dim] == large.size(dim) ? shape[dim] : kRagged;
  return unbounded(shape, options_of(small));
}

/// For a function that only rearranges the elements of discrete values.
Ref<Spec> moved_choices(const DiscreteSpec& spec, Function function) {
  const Tensor sample = function(spec.zero().tensor());
  if (spec.nvec().defined())
    return multi_categorical(function(spec.nvec()), sample.sizes(), options_of(sample));
  if (spec.is_one_hot()) {
    const Tensor columns = aten::arange(spec.shape().back(), at::kLong);
    const Tensor moved = function(columns.expand(spec.shape()));
    if (moved.dim() == 0 || moved.size(-1) != columns.numel() ||
        !moved.eq(columns).all().is_nonzero())
      return binary(sample.sizes(), options_of(sample));
  }
  return make_ref<DiscreteSpec>(spec.form(), at::tensor(spec.counts()), sample.sizes(),
                                options_of(sample));
}

/// The shape that `function` gives a tensor of shape `sizes`.
Shape mapped_shape(const Context& context, const Mapping::Function& function,
                   c10::IntArrayRef sizes) {
  return to_shape(function(context, aten::scalar_tensor(0, at::kBool).expand(sizes)).sizes());
}

}  // namespace

Ref<Spec> mapped_spec(const Ref<Spec>& spec, Effect effect, Function function) {
  if (const StackedSpec* stacked = as_stacked(spec)) {
    std::vector<Ref<Spec>> members;
    for (const Ref<Spec>& member : stacked->members())
      members.push_back(member ? mapped_spec(member, effect, function) : member);
    return stack(members, static_cast<int64_t>(stacked->dim()));
  }
  const auto* box = dynamic_cast<const BoxSpec*>(spec.get());
  const auto* choices = dynamic_cast<const DiscreteSpec*>(spec.get());
  if (box == nullptr && choices == nullptr)
    fail(ErrorKind::Type, "a function of tensors cannot transform a ", spec->class_name(), " spec");
  if (spec->is_dynamic()) return mapped_dynamic(*spec, function);
  const Tensor zero = spec->zero().tensor();
  if (effect == Effect::Unknown ||
      (box != nullptr && !box->is_bounded() && effect != Effect::Bounds)) {
    const Tensor sample = function(zero);
    return unbounded(sample.sizes(), options_of(sample));
  }
  if (box != nullptr) return between(function(box->low()), function(box->high()));
  if (effect == Effect::Moves) return moved_choices(*choices, function);
  const Tensor most =
      choices->nvec().defined()
          ? choices->nvec().sub(1).to(zero.options())
          : zero.clone().fill_(choices->is_one_hot() ? 1 : choices->counts().front() - 1);
  return between(function(zero), function(most));
}

TensorDict Mapping::map(const Context& context, const TensorDict& data, c10::ArrayRef<Path> from,
                        c10::ArrayRef<Path> to, const Function& function,
                        int64_t feature_dims) const {
  if (data->is_lazy()) {
    return for_each_dense(data, [&](const TensorDict& member) {
      return map(context, member, from, to, function, feature_dims);
    });
  }
  // Several results go to a copy first, so that an error leaves `data` as it was.
  const TensorDict result = from.size() > 1 ? copy(data) : data;
  for (size_t at = 0; at < from.size(); ++at) {
    if (rule_.only_reshapes && function) {
      if (const Value value = result.get(from[at]); value.is_nested()) {
        const TensorDict& nested = value.node();
        set(result, to[at],
            reshape(nested, mapped_shape(context, function, pinned(nested.batch_size()))));
        continue;
      }
    }
    const Tensor tensor = read_tensor(name_.c_str(), context, result, from[at]);
    if (!tensor.defined()) continue;
    if (feature_dims > 0 && tensor.dim() >= feature_dims &&
        std::cmp_less(tensor.dim() - feature_dims, data.dim())) {
      fail(ErrorKind::Runtime, name_, ": works on the last ", feature_dims, " dimensions of entry ",
           from[at], ", of shape ", tensor.sizes(), ", but the batch size is ",
           ShapeRef(data.batch_size()));
    }
    try {
      set(result, to[at], function ? function(context, tensor) : tensor);
    } catch (const Error& error) {
      fail(error.kind(), error.what(), " (at entry ", from[at], ")");
    } catch (c10::Error& error) {
      error.add_context(c10::str(name_, ": at entry ", from[at], " of shape ", tensor.sizes()));
      throw;
    }
  }
  for (const Path& key : result.is(data) ? c10::ArrayRef<Path>() : to) {
    if (const Value value = result.get(key); value.defined()) set(data, key, value);
  }
  return data;
}

TensorDict Mapping::call(const Context& context, TensorDict data) {
  return map(context, data, keys_.in, keys_.out, rule_.apply, rule_.feature_dims);
}

TensorDict Mapping::invert(const Context& context, TensorDict input) {
  return map(context, input, keys_.out_inv, keys_.in_inv, rule_.invert);
}

TensorDict Mapping::forward(const Context& context, TensorDict data) {
  const Path next = step_keys().next;
  std::vector<Path> from;
  std::vector<Path> to;
  for (size_t at = 0; at < keys_.in.size(); ++at) {
    const Path prefix =
        !data.contains(keys_.in[at]) && data.contains(next / keys_.in[at]) ? next : Path();
    from.push_back(prefix / keys_.in[at]);
    to.push_back(prefix / keys_.out[at]);
  }
  return map(context, data, from, to, rule_.apply, rule_.feature_dims);
}

TensorDict Mapping::replay(const Context& context, TensorDict rollout) {
  const Context stored{context.parent, context.owner, context.is_tolerant, rollout.dim()};
  TensorDict result = Transform::replay(stored, std::move(rollout));
  for (size_t at = 0; at < keys_.in_inv.size(); ++at) {
    const Path& key = keys_.in_inv[at];
    if (std::ranges::count(keys_.in, key) > 0 || !result.contains(key)) continue;
    map(stored, result, key, keys_.out_inv[at], rule_.maps_input_specs ? rule_.apply : Function());
    if (key != keys_.out_inv[at]) pop(result, key);
  }
  return result;
}

void Mapping::transform_specs(const Context& context, EnvSpecs& specs) {
  const auto mapped = [&](const Path& key, const Ref<Spec>& spec) {
    try {
      if (rule_.only_reshapes && as_composite(spec) != nullptr)
        return reshape(spec, mapped_shape(context, rule_.apply, spec->shape()));
      return rule_.spec ? rule_.spec(spec)
                        : mapped_spec(spec, rule_.effect, [&](const Tensor& tensor) {
                            return rule_.apply(context, tensor);
                          });
    } catch (const Error& error) {
      fail(error.kind(), error.what(), " (at the spec of ", key, ")");
    } catch (c10::Error& error) {
      error.add_context(c10::str(name_, ": at the spec of ", key, ", of shape ",
                                 c10::IntArrayRef(spec->shape())));
      throw;
    }
  };
  for (size_t at = 0; at < keys_.in.size(); ++at) {
    for (const Role role : kOutputRoles) {
      const Ref<Spec> spec = find_spec(specs, role, keys_.in[at]);
      if (!spec) continue;
      const Ref<Spec> result = mapped(keys_.in[at], spec);
      put_spec(specs, role, keys_.out[at], result);
      // An output that is state too comes back as the next input.
      if (find_spec(specs, Role::State, keys_.out[at]) &&
          std::ranges::count(keys_.in_inv, keys_.out[at]) == 0)
        put_spec(specs, Role::State, keys_.out[at], result);
    }
  }
  for (size_t at = 0; at < keys_.in_inv.size(); ++at) {
    for (const Role role : kInputRoles) {
      const Ref<Spec> spec = find_spec(specs, role, keys_.in_inv[at]);
      if (!spec) continue;
      if (keys_.in_inv[at] != keys_.out_inv[at]) specs.full(role)->pop(keys_.in_inv[at]);
      put_spec(specs, role, keys_.out_inv[at],
               rule_.maps_input_specs ? mapped(keys_.in_inv[at], spec) : spec);
    }
  }
}

}  // namespace tensorgrove
