#include "tensorgrove/episodes/episodes.h"

#include <numeric>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/episodes/flags.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

using episodes::integers_of;
using episodes::tensor_of;

/// The keys of the entries named "reward" under "next", at any depth.
std::vector<Path> reward_keys(const TensorDict& steps) {
  std::vector<Path> keys;
  if (!steps.contains("next")) return keys;
  for (const Item& item :
       items(steps.child("next"), {.nested = true, .leaves_only = true, .outline = true})) {
    if (item.path.back().text() == "reward") keys.push_back(item.path);
  }
  return keys;
}

TensorDict endings(const Tensor& done, const Tensor& terminated) {
  const std::array<Object, 3> names{Object("unfinished"), Object("truncated"),
                                    Object("terminated")};
  std::vector<Object> found;
  found.reserve(done.numel());
  for (const int64_t kind : integers_of("endings", done.to(at::kLong).add(terminated)))
    found.push_back(names.at(kind));
  return non_tensor(ObjectArray(std::move(found), done.numel()));
}

}  // namespace

Episodes::Episodes(TensorDict steps, const Tensor& offsets)
    : steps_(std::move(steps)), bounds_(integers_of("offsets", offsets)) {
  if (bounds_.empty() || bounds_.front() != 0)
    fail(ErrorKind::Value, "the offsets of episodes must start with 0");
  if (const auto at = std::ranges::adjacent_find(bounds_, std::greater_equal());
      at != bounds_.end()) {
    fail(ErrorKind::Value, "episode ", at - bounds_.begin(), " has no steps: its offsets are ", *at,
         " and ", at[1]);
  }
  checked_steps();
}

Episodes Episodes::from_lengths(TensorDict steps, const Tensor& lengths) {
  const Tensor ends = tensor_of(integers_of("lengths", lengths)).cumsum(0);
  return {std::move(steps), aten::cat({aten::zeros({1}, at::kLong), ends})};
}

const TensorDict& Episodes::checked_steps() const {
  if (!Value(steps_).is_nested())
    fail(ErrorKind::Type, "episodes need a tensordict of steps, got non-tensor data");
  if (steps_.dim() != 1 || steps_.batch_size()[0] != bounds_.back()) {
    fail(ErrorKind::Value, "the episodes have ", bounds_.back(),
         " steps in all, but the batch size of the steps is ", ShapeRef(steps_.batch_size()));
  }
  return steps_;
}

Tensor Episodes::offsets() const { return tensor_of(bounds_); }

Tensor Episodes::lengths() const { return offsets().diff(); }

Tensor Episodes::ids() const {
  const Tensor ids = aten::empty({bounds_.back()}, at::kLong);
  auto* out = ids.mutable_data_ptr<int64_t>();
  for (int64_t at = 0; at < size(); ++at) std::fill(out + bounds_[at], out + bounds_[at + 1], at);
  return ids;
}

TensorDict Episodes::operator[](int64_t position) const {
  if (position < -size() || position >= size())
    fail(ErrorKind::Index, "there is no episode ", position, " among ", size());
  const int64_t at = position < 0 ? position + size() : position;
  return narrow(checked_steps(), 0, bounds_[at], bounds_[at + 1] - bounds_[at]);
}

Episodes Episodes::take(const Tensor& positions) const {
  std::vector<int64_t> picks = integers_of("positions", positions);
  std::vector<int64_t> offsets{0};
  for (int64_t& at : picks) {
    if (at < -size() || at >= size())
      fail(ErrorKind::Index, "there is no episode ", at, " among ", size());
    if (at < 0) at += size();
    offsets.push_back(offsets.back() + bounds_[at + 1] - bounds_[at]);
  }
  const auto is_gap = [](int64_t before, int64_t after) { return after != before + 1; };
  if (std::ranges::adjacent_find(picks, is_gap) == picks.end()) {
    const int64_t first = picks.empty() ? 0 : bounds_[picks.front()];
    return {narrow(checked_steps(), 0, first, offsets.back()), tensor_of(offsets)};
  }
  const Tensor rows = aten::empty({offsets.back()}, at::kLong);
  auto* out = rows.mutable_data_ptr<int64_t>();
  for (size_t at = 0; at < picks.size(); ++at)
    std::iota(out + offsets[at], out + offsets[at + 1], bounds_[picks[at]]);
  return {checked_steps()[rows], tensor_of(offsets)};
}

TensorDict Episodes::table() const {
  const TensorDict& steps = checked_steps();
  const TensorDict table = make_tensordict({{"length", lengths()}}, {size()});
  const Tensor owners = ids();
  for (const Path& key : reward_keys(steps)) {
    const Tensor reward = steps.tensor(Path("next") / key).detach().to(at::kCPU, at::kDouble);
    c10::DimVector shape(reward.sizes());
    shape[0] = size();
    const Tensor total = reward.new_zeros(shape).index_add_(0, owners, reward);
    set(table, Path(key.parent()) / Path("return"), total.dim() > 1 ? total.squeeze(-1) : total);
  }
  const Tensor last = offsets().slice(0, 1).sub(1);
  const auto at_the_end = [&](const Tensor& flags, const Tensor& otherwise) {
    return flags.defined() ? flags.index_select(0, last) : otherwise;
  };
  const Tensor none = aten::zeros({size()}, at::kBool);
  const Tensor done = at_the_end(episodes::done_flags(steps), none);
  // As in the estimators, an end that is not marked as a truncation is a termination.
  const Tensor truncated = at_the_end(episodes::flags_at(steps, {"next", "truncated"}), none);
  const Tensor terminated =
      at_the_end(episodes::flags_at(steps, {"next", "terminated"}), truncated.logical_not())
          .logical_and(done);
  set(table, "done", done);
  set(table, "terminated", terminated);
  return set(table, "ending", endings(done, terminated));
}

}  // namespace tensorgrove
