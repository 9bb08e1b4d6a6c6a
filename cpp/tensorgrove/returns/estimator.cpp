#include "tensorgrove/returns/estimator.h"

#include <ATen/ops/_unique_ops.h>

#include "tensorgrove/core/advice.h"
#include "tensorgrove/ops/detail/edit.h"
#include "tensorgrove/returns/scan.h"

namespace tensorgrove::returns {
namespace {

Path next(const Path& key) {
  static const Path prefix("next");
  return prefix / key;
}

/// Reads entries, and lines them up with values of the shape `sizes`.
struct Reader {
  const char* op;
  const TensorDict& data;
  c10::IntArrayRef sizes;

  Tensor operator()(const Path& key) const {
    Tensor entry = data.tensor(key, op);
    if (entry.sizes() == sizes) return entry;
    c10::DimVector own(entry.sizes());
    own.resize(std::max(own.size(), sizes.size()), 1);
    if (!std::ranges::equal(own, sizes, [](int64_t a, int64_t b) { return a == 1 || a == b; }))
      fail(ErrorKind::Runtime, op, ": entry ", key, " has shape ", entry.sizes(),
           ", which does not fit values of shape ", sizes);
    return entry.reshape(own).expand(sizes);
  }

  Tensor flag(const Path& key) const {
    Tensor entry = (*this)(key);
    if (entry.scalar_type() != at::kBool)
      fail(ErrorKind::Type, op, ": entry ", key, " must be boolean, got ", entry.scalar_type());
    return entry;
  }
};

/// `x` with the mean 0 and the deviation 1 in each group. Either of the others may be undefined.
Tensor standardised(const Tensor& x, const Tensor& padding, const Tensor& groups) {
  constexpr double kLeastDeviation = 1e-4;
  if (x.numel() < 2) return x.sub(x);
  if (!padding.defined() && !groups.defined())
    return x.sub(x.mean()).div(x.std().clamp_min(kLeastDeviation));
  Tensor ids;
  Tensor places;
  if (groups.defined())
    std::tie(ids, places) = at::_ops::_unique::call(groups.flatten(), true, true);
  // Sums in a narrower dtype would stop growing.
  const Tensor wide = x.to(at::kDouble);
  const auto total = [&](const Tensor& terms) {
    const Tensor kept = padding.defined() ? unless(padding, terms) : terms;
    if (!groups.defined()) return kept.sum();
    const Tensor sums = kept.new_zeros(ids.sizes()).index_add(0, places, kept.flatten());
    return sums.index_select(0, places).view(x.sizes());
  };
  const Tensor count = total(wide.new_ones(x.sizes()));
  const Tensor centred = wide.sub(total(wide).div(count.clamp_min(1)));
  const Tensor variance = total(centred.square()).div(count.sub(1).clamp_min(1));
  return centred.div(variance.clamp_min(kLeastDeviation * kLeastDeviation).sqrt())
      .to(x.scalar_type());
}

Factor discount_of(const Reader& read, const EstimatorOptions& options) {
  if (!read.data.contains(options.keys.steps_to_next_obs)) return options.gamma;
  const Tensor steps = read(options.keys.steps_to_next_obs);
  const auto* number = std::get_if<double>(&options.gamma);
  const Tensor gamma = number != nullptr ? aten::scalar_tensor(*number, at::kDouble)
                                         : std::get<Tensor>(options.gamma);
  return gamma.to(steps.device()).pow(steps);
}

/// Zeroes the padding, and truncates the episodes that run into it.
void set_aside(const Tensor& padding, Transitions& steps) {
  for (Tensor* input : {&steps.value, &steps.next_value, &steps.reward}) {
    if (input->defined()) *input = unless(padding, *input);
  }
  steps.done = steps.done.logical_or(padding).logical_or(padding.roll(-1, steps.time_dim));
}

Estimate run(const char* op, const TensorDict& data, const EstimatorOptions& options,
             const Values& given, bool needs_value) {
  const EstimatorKeys& keys = options.keys;
  Transitions steps{.value = given.value,
                    .next_value = given.next_value,
                    .time_dim = static_cast<int64_t>(time_dim_of(data, options.time_dim))};
  if (!steps.next_value.defined()) steps.next_value = data.tensor(next(keys.value), op);
  needs_value = needs_value || options.method == Method::Gae || options.auto_reset_env;
  if (!steps.value.defined() && needs_value) steps.value = data.tensor(keys.value, op);
  const c10::DimVector sizes(steps.next_value.sizes());
  const c10::DimVector batch = pinned(data.batch_size());
  if (sizes.size() < batch.size() || !std::equal(batch.begin(), batch.end(), sizes.begin()))
    fail(ErrorKind::Runtime, op, ": the next value has shape ", c10::IntArrayRef(sizes),
         ", which does not start with the batch size ", c10::IntArrayRef(batch));
  if (steps.value.defined() && steps.value.sizes() != steps.next_value.sizes())
    fail(ErrorKind::Runtime, op, ": entry ", keys.value, " has shape ", steps.value.sizes(),
         ", but ", steps.next_value.sizes(), " under \"next\"");

  const Reader read{.op = op, .data = data, .sizes = sizes};
  steps.reward = read(next(keys.reward));
  steps.done = read.flag(next(keys.done));
  const Path terminated = next(keys.terminated);
  steps.terminated = data.contains(terminated) ? read.flag(terminated) : steps.done;
  const Tensor padding = keys.valid ? read.flag(*keys.valid).logical_not() : Tensor();
  const Tensor groups = keys.group ? read(*keys.group) : Tensor();
  if (options.auto_reset_env)
    steps.next_value = aten::where(steps.done, steps.value, steps.next_value);
  if (options.average_rewards) {
    const Tensor& reward = steps.reward;
    steps.reward =
        standardised(reward.is_floating_point() ? reward : reward.to(at::kDouble), padding, groups);
  }
  if (padding.defined()) set_aside(padding, steps);

  Estimate result = estimate(options.method, steps, discount_of(read, options), options.lmbda);
  if (options.average_advantage && result.advantage.defined()) {
    result.advantage = standardised(result.advantage, padding, groups);
    if (padding.defined()) result.advantage = unless(padding, result.advantage);
  }
  return result;
}

}  // namespace

size_t time_dim_of(const TensorDict& trajectories, std::optional<int64_t> given) {
  const size_t rank = trajectories.dim();
  if (rank == 0)
    fail(ErrorKind::Runtime, "returns need a batch dimension for time, but the batch size is []",
         batch_size_advice(rank));
  if (given) return wrap_dim("time_dim", *given, rank);
  for (size_t dim = 0; dim < rank; ++dim) {
    if (trajectories->header.names[dim] == "time") return dim;
  }
  return rank - 1;
}

Estimate estimate(const TensorDict& trajectories, const EstimatorOptions& options,
                  const Values& values) {
  return run(name_of(options.method), trajectories, options, values, /*needs_value=*/false);
}

Estimate write_estimate(const TensorDict& trajectories, const EstimatorOptions& options,
                        const Values& values) {
  const char* op = name_of(options.method);
  Estimate result = run(op, trajectories, options, values, /*needs_value=*/true);
  const EstimatorKeys& keys = options.keys;
  Edit edit(op);
  if (values.value.defined()) edit.set(trajectories, keys.value, values.value);
  if (values.next_value.defined()) edit.set(trajectories, next(keys.value), values.next_value);
  edit.set(trajectories, keys.advantage, result.advantage);
  edit.set(trajectories, keys.value_target, result.value_target);
  edit.commit();
  return result;
}

}  // namespace tensorgrove::returns
