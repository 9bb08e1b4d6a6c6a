#include "tensorgrove/transforms/statistics.h"

#include <c10/core/InferenceMode.h>

#include <cfloat>
#include <cmath>

#include "tensorgrove/capture/modes.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/transforms/timeline.h"

namespace tensorgrove::transforms {
namespace {

constexpr const char* kName = "VecNorm";
/// Larger samples are left out, since the sum of their squares could overflow.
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

/// `samples` with all dimensions before the last `rank` flattened into one.
Tensor as_sample_list(const Tensor& samples, int64_t rank) {
  return samples.dim() == rank ? samples.unsqueeze(0)
                               : samples.flatten(0, samples.dim() - rank - 1);
}

Update of_all(const Tensor& samples, int64_t rank, const Decay& decay) {
  Update update{.mean = samples};
  double count = 1;
  if (samples.dim() > rank) {
    const Tensor row = as_sample_list(samples, rank);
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
  if (rows.defined()) counts = counts.logical_and(unsqueezed_as(rows.to(counts.device()), counts));
  counts = as_sample_list(counts, rank);
  const Tensor row = as_sample_list(samples, rank);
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

/// The greatest of `values` for each position of their first `rank` dimensions.
Tensor greatest_in_rows(const Tensor& values, int64_t rank) {
  return values.dim() > rank ? values.flatten(rank).amax(-1) : values;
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
  const leaf::Router router;
  const bool takes_all = !rows.defined() && (router.direct(samples) || capture::is_recording()) &&
                         leaf::holds(router, samples.abs().lt(kLargest), leaf::Quantifier::All);
  const int64_t rank = old.mean.dim();
  const Update update =
      takes_all ? of_all(samples, rank, decay) : of_some(samples, rows, rank, decay);
  // Pooling means and variances avoids the cancellation that sums of squares suffer.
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

StatisticsLayout::StatisticsLayout(Kind kind, const Path& key, const Decay& decay)
    : kind_(kind), decay_(decay) {
  if (kind == Kind::Sums) {
    for (const char* suffix : {"_sum", "_ssq", "_count"})
      keys_.push_back(Path(key.parent()) / Key(key.back().text() + suffix));
  } else if (kind == Kind::Moments) {
    for (const char* name : {"mean", "variance", "weight", "like"})
      keys_.push_back(Path(name) / key);
  } else {
    const std::string prefix = kind == Kind::InData ? "_vecnorm_" : "";
    for (const char* name : {"loc", "var", "count"}) keys_.push_back(Path(prefix + name) / key);
  }
}

StatisticsLayout::Parts StatisticsLayout::parts_of(const TensorDict& source) const {
  Parts parts;
  for (const Path& key : keys_) parts.push_back(source.tensor(key, kName));
  for (size_t at = 1; at < (kind_ == Kind::Moments ? 3U : 2U); ++at) {
    if (parts[at].sizes() != parts[0].sizes())
      fail(ErrorKind::Runtime, kName, ": the statistics ", keys_[at], " have shape ",
           parts[at].sizes(), ", but ", keys_[0], " have shape ", parts[0].sizes());
  }
  return parts;
}

Tensor StatisticsLayout::bias(const Tensor& count) const {
  return decay_.factor < 1 ? decay_.weight_of(count).mul(1 - decay_.factor)
                           : count.new_ones({}, at::kDouble);
}

Statistics StatisticsLayout::read(const TensorDict& source) const {
  const Parts parts = parts_of(source);
  const Tensor first = parts[0].to(at::kDouble);
  const Tensor second = parts[1].to(at::kDouble);
  const Tensor third = parts[2].to(at::kDouble);
  if (kind_ == Kind::Moments) return {first, second, third, parts[3]};
  if (kind_ == Kind::InData)
    return usable_part({first, second, decay_.weight_of(third), parts[0].new_zeros({}), third});
  const bool is_sums = kind_ == Kind::Sums;
  const Tensor count =
      (is_sums ? third.squeeze() : unsqueezed_as(third, first)).expand(first.sizes());
  const Tensor divisor = is_sums ? count : bias(count);
  const Tensor mean = first.div(divisor);
  return usable_part({.mean = mean,
                      .variance = second.div(divisor).sub(mean.square()),
                      .weight = is_sums ? count : decay_.weight_of(count),
                      .like = parts[0].new_zeros(is_sums ? c10::IntArrayRef() : third.sizes()),
                      .count = is_sums ? Tensor() : count});
}

void StatisticsLayout::insert(const TensorDict& target, const Statistics& statistics) const {
  const auto& [mean, variance, weight, like, count] = statistics;
  if (kind_ == Kind::InData) {
    const at::ScalarType dtype = dtype_in_data(like.scalar_type());
    set(target, keys_[0], mean.to(dtype));
    set(target, keys_[1], variance.to(dtype));
    set(target, keys_[2], (count.defined() ? count : decay_.count_of(weight)).to(at::kLong));
    return;
  }
  // Inference tensors could not be updated later, outside inference mode.
  const c10::InferenceMode ordinary(false);
  const Parts parts{mean, variance, weight, like};
  for (size_t at = 0; at < parts.size(); ++at)
    set(target, keys_.at(at), parts[at].detach().clone(at::MemoryFormat::Contiguous));
}

void StatisticsLayout::overwrite(const TensorDict& target, const Statistics& statistics) const {
  const auto& [mean, variance, weight, like, count] = statistics;
  const Parts targets = parts_of(target);
  Parts parts{mean, variance, weight};
  if (kind_ != Kind::Moments) {
    // Here the elements of a row share their count.
    const bool is_sums = kind_ == Kind::Sums;
    const Tensor own = is_sums ? weight : count.defined() ? count : decay_.count_of(weight);
    const Tensor common = greatest_in_rows(own, is_sums ? 0 : targets[2].dim());
    const Tensor factor = is_sums ? common : bias(unsqueezed_as(common, mean));
    parts = {mean.mul(factor), variance.add(mean.square()).mul(factor), common};
  }
  for (size_t at = 0; at < parts.size(); ++at) {
    // A copy that was made in inference mode can be written only there.
    std::optional<c10::InferenceMode> mode;
    if (targets[at].is_inference()) mode.emplace();
    targets[at].copy_(parts[at]);
  }
}

}  // namespace tensorgrove::transforms
