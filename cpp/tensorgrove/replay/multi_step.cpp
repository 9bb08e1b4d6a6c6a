#include "tensorgrove/replay/multi_step.h"

#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove::replay {
namespace {

EpisodeOptions episodes_for(const MultiStepOptions& options) {
  EpisodeOptions episodes{.joins_fragments = true};
  if (options.done_key) episodes.end_keys = {Path("next") / *options.done_key};
  return episodes;
}

/// The discounted sum of each run of `rewards`, whose lengths are `steps`.
Tensor discounted(const Tensor& rewards, const Array<int64_t>& steps, double gamma) {
  c10::DimVector sizes(steps.tensor.sizes());
  sizes.append(rewards.sizes().begin() + 1, rewards.sizes().end());
  const Array<double> sums(sizes);
  std::ranges::fill(sums.items, 0);
  const Tensor values = readable("sample", rewards, at::kDouble);
  const auto* next = values.const_data_ptr<double>();
  const size_t width = sums.items.size() / steps.items.size();
  for (size_t row = 0; row < steps.items.size(); ++row) {
    double discount = 1;
    for (int64_t step = 0; step < steps.items[row]; ++step, discount *= gamma) {
      for (double& sum : sums.items.subspan(row * width, width)) sum += discount * *next++;
    }
  }
  return sums.tensor.to(rewards.device(),
                        rewards.is_floating_point() ? rewards.scalar_type() : at::kFloat);
}

}  // namespace

MultiStep::MultiStep(MultiStepOptions options)
    : options_(std::move(options)), episodes_(episodes_for(options_)) {
  if (options_.n_steps < 1)
    fail(ErrorKind::Value, "n_steps must be positive, got ", options_.n_steps);
  if (!(options_.gamma >= 0) || options_.gamma > 1)
    fail(ErrorKind::Value, "gamma must be from 0 to 1, got ", options_.gamma);
}

void MultiStep::catch_up(const Ring& ring) {
  static const Key kSteps("steps_to_next_obs");
  if (ring.data.find(kSteps) != nullptr) {
    fail(ErrorKind::Value, "sample: the rows have ", Path(kSteps),
         ", so they are n-step transitions already");
  }
  const TensorDict next = ring.data.child("next", "sample");
  for (const Path& key : options_.reward_keys) next.tensor(key, "sample");
  episodes_.catch_up(ring);
}

TensorDict MultiStep::take(const Ring& ring, const Tensor& positions) const {
  const Array<int64_t> steps(positions.sizes());
  const Array<int64_t> lasts(positions.sizes());
  const Array<float> discounts(positions.sizes());
  const Array<bool> has_more(positions.sizes());
  std::vector<int64_t> runs;
  for (size_t i = 0; const int64_t position : items_of<int64_t>(positions)) {
    const Episodes::Place place = episodes_.place_of(position);
    const auto run =
        place.rows.subspan(place.offset, std::min(options_.n_steps, place.remaining()));
    double discount = 1;
    for (const int64_t row : run) {
      runs.push_back(row);
      discount *= options_.gamma;
    }
    steps.items[i] = std::ssize(run);
    lasts.items[i] = run.back();
    discounts.items[i] = static_cast<float>(discount);
    has_more.items[i++] = run.size() > 1;
  }
  const Array<int64_t> all({std::ssize(runs)});
  std::ranges::copy(runs, all.items.begin());

  const Path next_key("next");
  const TensorDict stored = ring.data.child(next_key);
  const TensorDict next = take_rows(ring, stored, lasts.tensor);
  for (const Path& key : options_.reward_keys) {
    const Tensor rewards = stored.tensor(key);
    set(next, key, discounted(take_rows(ring, rewards, all.tensor), steps, options_.gamma));
    set(next, Path(key.parent()) / Key("original_" + key.back().text()),
        take_rows(ring, rewards, positions));
  }
  const TensorDict rows = take_rows(ring, exclude(ring.data, next_key), positions);
  set(rows, next_key, next);
  set(rows, "steps_to_next_obs", steps.tensor);
  set(rows, "gamma", discounts.tensor);
  return set(rows, "nonterminal", has_more.tensor);
}

}  // namespace tensorgrove::replay
