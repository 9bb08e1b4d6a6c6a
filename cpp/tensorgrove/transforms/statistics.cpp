#include "tensorgrove/transforms/statistics.h"

#include <ATen/ops/linalg_vector_norm_ops.h>

#include <cfloat>
#include <cmath>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/route.h"
#include "tensorgrove/transforms/timeline.h"

namespace tensorgrove::transforms {
namespace {

/// Sums of the squares of smaller numbers stay finite.
constexpr double kLargest = 1e145;

/// The moments of the samples of one update.
struct Update {
  Tensor mean;
  /// Undefined for a single sample.
  Tensor variance;
  Tensor count;
  /// Their weight, and the part of the old weight that stays.
  Tensor weight;
  Tensor kept;
};

/// With one leading dimension before the last `rank`.
Tensor in_a_row(const Tensor& samples, int64_t rank) {
  return samples.dim() == rank ? samples.unsqueeze(0)
                               : samples.flatten(0, samples.dim() - rank - 1);
}

Update of_all(const Tensor& samples, int64_t rank, const Decay& decay) {
  Update update{.mean = samples};
  double count = 1;
  if (samples.dim() > rank) {
    const Tensor row = in_a_row(samples, rank);
    count = static_cast<double>(row.size(0));
    update.mean = row.sum(0).div_(count);
    update.variance = row.sub(update.mean).square_().sum(0).div_(count);
  }
  const bool ages = decay.is_by_sample && decay.factor < 1;
  const double weight =
      ages ? std::expm1(count * std::log(decay.factor)) / (decay.factor - 1) : count;
  update.count = aten::scalar_tensor(count, at::kDouble);
  update.weight = aten::scalar_tensor(weight, at::kDouble);
  update.kept = aten::scalar_tensor(std::pow(decay.factor, ages ? count : 1), at::kDouble);
  return update;
}

Update of_some(const Tensor& samples, const Tensor& rows, int64_t rank, const Decay& decay) {
  Tensor counts = samples.abs().lt(kLargest);
  if (rows.defined()) counts = counts.logical_and(lined_up(rows.to(counts.device()), counts));
  counts = in_a_row(counts, rank);
  const Tensor row = in_a_row(samples, rank);
  const Tensor count = counts.sum(0, /*keepdim=*/false, at::kDouble);
  const Tensor divisor = count.clamp_min(1);
  const Tensor mean = row.where(counts, 0).sum(0).div_(divisor);
  const Tensor steps = decay.is_by_sample ? count : count.clamp_max(1);
  return {.mean = mean,
          .variance = row.sub(mean).where(counts, 0).square_().sum(0).div_(divisor),
          .count = count,
          .weight = decay.is_by_sample ? decay.weight_of(count) : count,
          .kept = steps.mul(std::log(decay.factor)).exp_()};
}

}  // namespace

Tensor Decay::weight_of(const Tensor& count) const {
  const Tensor real = count.to(at::kDouble);
  return factor < 1 ? real.mul(std::log(factor)).expm1_().div_(factor - 1) : real;
}

Tensor Decay::count_of(const Tensor& weight) const {
  if (factor >= 1) return weight.round();
  return weight.mul(factor - 1).clamp_min(DBL_EPSILON - 1).log1p().div(std::log(factor)).round();
}

Statistics blank_statistics(c10::IntArrayRef shape, Tensor like) {
  const at::TensorOptions options = like.options().dtype(at::kDouble);
  return {.mean = aten::zeros(shape, options),
          .variance = aten::ones(shape, options),
          .weight = aten::zeros(shape, options),
          .like = std::move(like)};
}

Statistics usable_part(Statistics statistics) {
  auto& [mean, variance, weight, like, count] = statistics;
  const Tensor is_usable = mean.add(variance).isfinite().logical_and(weight.gt(0));
  mean = mean.where(is_usable, 0);
  variance = variance.clamp_min(0).where(is_usable, 1);
  weight = weight.where(is_usable, 0);
  return statistics;
}

Statistics with_samples(const Statistics& old, const Tensor& samples, const Tensor& rows,
                        const Decay& decay) {
  if (samples.numel() == 0) return old;
  const bool takes_all =
      !rows.defined() && leaf::Router().direct(samples) &&
      at::_ops::linalg_vector_norm::call(samples, 2, {}, false, {}).item<double>() < kLargest;
  const int64_t rank = old.mean.dim();
  const Update update =
      takes_all ? of_all(samples, rank, decay) : of_some(samples, rows, rank, decay);
  // Two groups are pooled by their moments about their own means, so nothing cancels.
  const Tensor weight = update.weight.addcmul(old.weight, update.kept);
  const Tensor share = update.weight.div(takes_all ? weight : weight.clamp_min(DBL_MIN));
  const Tensor gap = update.mean.sub(old.mean);
  const Tensor shift = gap.mul(share);
  Tensor variance = old.variance.addcmul(gap, shift);
  variance = variance.addcmul(variance, share, -1);
  if (update.variance.defined()) variance = variance.addcmul(update.variance, share);
  return {.mean = old.mean.add(shift),
          .variance = variance,
          .weight = weight,
          .like = old.like,
          .count = old.count.defined() ? old.count.add(update.count) : Tensor()};
}

}  // namespace tensorgrove::transforms
