#include "tensorgrove/transforms/statistics_layout.h"

#include <c10/core/InferenceMode.h>

#include "tensorgrove/ops/merge.h"
#include "tensorgrove/transforms/timeline.h"

namespace tensorgrove::transforms {
namespace {

constexpr const char* kName = "VecNorm";

/// The greatest of `values` for each position of their first `rank` dimensions.
Tensor greatest_in_rows(const Tensor& values, int64_t rank) {
  return values.dim() > rank ? values.flatten(rank).amax(-1) : values;
}

}  // namespace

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
  const Tensor count = (is_sums ? third.squeeze() : lined_up(third, first)).expand(first.sizes());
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
  // They outlive any inference mode that they begin in.
  const c10::InferenceMode ordinary(false);
  const Parts parts{mean, variance, weight, like};
  for (size_t at = 0; at < parts.size(); ++at)
    set(target, keys_.at(at), parts[at].detach().clone(at::MemoryFormat::Contiguous));
}

void StatisticsLayout::overwrite(const TensorDict& target, const Statistics& statistics) const {
  const auto& [mean, variance, weight, like, count] = statistics;
  const Parts places = parts_of(target);
  Parts parts{mean, variance, weight};
  if (kind_ != Kind::Moments) {
    // Here the elements of a row share their count.
    const bool is_sums = kind_ == Kind::Sums;
    const Tensor own = is_sums ? weight : count.defined() ? count : decay_.count_of(weight);
    const Tensor common = greatest_in_rows(own, is_sums ? 0 : places[2].dim());
    const Tensor factor = is_sums ? common : bias(lined_up(common, mean));
    parts = {mean.mul(factor), variance.add(mean.square()).mul(factor), common};
  }
  for (size_t at = 0; at < parts.size(); ++at) {
    // A copy that was made in inference mode can be written only there.
    std::optional<c10::InferenceMode> mode;
    if (places[at].is_inference()) mode.emplace();
    places[at].copy_(parts[at]);
  }
}

}  // namespace tensorgrove::transforms
