#include "tensorgrove/collectors/episode_recorder.h"

#include <algorithm>

#include "tensorgrove/env/done.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

bool any_byte(const std::byte* first, size_t count) {
  return std::any_of(first, first + count, std::to_integer<bool>);
}

}  // namespace

const Path& trajectory_ids_key() {
  static const auto* const key = new Path{"collector", "traj_ids"};
  return *key;
}

void EpisodeRecorder::copy_ids_to(const Tensor& target) const {
  if (target.is_same(ids_)) return;
  if (leaf::is_cpu_memory(target) && target.is_contiguous()) {
    std::copy_n(leaf::bytes(ids_), ids_.nbytes(), leaf::mutable_bytes(target));
  } else {
    target.copy_(ids_, /*non_blocking=*/is_on_accelerator(target));
  }
}

bool EpisodeRecorder::renew_ids(c10::ArrayRef<Tensor> flags) {
  const auto is_set = [](const Tensor& flag) { return any_byte(leaf::bytes(flag), flag.nbytes()); };
  if (std::ranges::none_of(flags, is_set)) return false;
  const int64_t rows = ids_.numel();
  c10::SmallVector<int64_t, 16> ended;
  for (int64_t row = 0; row < rows; ++row) {
    const auto has_ended = [&](const Tensor& flag) {
      const size_t count = flag.nbytes() / rows;
      return any_byte(leaf::bytes(flag) + (row * count), count);
    };
    if (std::ranges::any_of(flags, has_ended)) ended.push_back(row);
  }
  int64_t id = take_(std::ssize(ended));
  for (const int64_t row : ended) ids_.mutable_data_ptr<int64_t>()[row] = id++;
  return true;
}

Tensor EpisodeRecorder::ids_in(const TensorDict& transition) const {
  // The stepper may have copied the ids, and an override of `step_mdp` may have dropped them.
  const Tensor own = transition.get(trajectory_ids_key()).tensor();
  const bool fits = own.defined() && own.dtype() == ids_.dtype() && own.sizes() == ids_.sizes();
  return fits ? own : Tensor();
}

void EpisodeRecorder::follow_endings(const TensorDict& flags, const Tensor& own) {
  if (!any_done(*plan_, flags)) return;
  const Tensor ended = done_rows(*plan_, flags).to(at::kCPU).contiguous();
  if (renew_ids(ended) && own.defined()) copy_ids_to(own);
}

void EpisodeRecorder::record(const TensorDict& transition) {
  const Tensor own = ids_in(transition);
  if (own.defined()) copy_ids_to(own);
  recorder_.record(own.defined() ? transition : set(copy(transition), trajectory_ids_key(), ids_));
  follow_endings(transition.at(step_keys().next).node(), own);
}

void EpisodeRecorder::record_copied(const CopiedStep& step) {
  const Tensor own = ids_in(step.transition);
  if (!own.defined()) set(step.copy, trajectory_ids_key(), ids_.clone());
  recorder_.record_copied(step);
  follow_endings(step.flags, own);
}

bool EpisodeRecorder::bind(const TensorDict& transition) {
  const StepKeys& keys = step_keys();
  bound_ids_ = transition.get(trajectory_ids_key()).tensor();
  if (!bound_ids_.defined() || bound_ids_.nbytes() != ids_.nbytes()) return false;
  bound_flags_.clear();
  for (const DoneGroup& group : plan_->groups) {
    if (!group.outermost) continue;
    const Tensor flag = transition.get(Path(keys.next) / group.prefix / keys.done).tensor();
    if (!flag.defined() || flag.scalar_type() != at::kBool) return false;
    bound_flags_.push_back(flag);
  }
  copy_ids_to(bound_ids_);
  return recorder_.bind(transition);
}

void EpisodeRecorder::record_bound() {
  recorder_.record_bound();
  if (renew_ids(bound_flags_)) copy_ids_to(bound_ids_);
}

}  // namespace tensorgrove
