#pragma once

#include "tensorgrove/env/recorder.h"

namespace tensorgrove {

/// ("collector", "traj_ids"), which numbers the episode that a step belongs to.
const Path& trajectory_ids_key();

/// Gives the first of `count` consecutive trajectory ids that have not been used.
using TakeIds = std::function<int64_t(int64_t count)>;

/// A Recorder that gives a row a new trajectory id after each step that ends its episode.
class EpisodeRecorder final : public Sink {
 public:
  /// `ids` is a contiguous CPU tensor that the stepper's input has under `trajectory_ids_key`. It
  /// is changed in place, so that the policy sees the id that is recorded.
  EpisodeRecorder(Recorder& recorder, std::shared_ptr<const StepPlan> plan, Tensor ids,
                  TakeIds take)
      : recorder_(recorder), plan_(std::move(plan)), ids_(std::move(ids)), take_(std::move(take)) {}

  void record(const TensorDict& transition) override;
  bool bind(const TensorDict& transition) override;
  void record_bound() override;

 private:
  /// Returns whether any of `flags`, which have equally many elements for each row, was set.
  bool renew_ids(c10::ArrayRef<Tensor> flags);
  void copy_ids_to(const Tensor& target) const;

  Recorder& recorder_;
  std::shared_ptr<const StepPlan> plan_;
  Tensor ids_;
  TakeIds take_;
  Tensor bound_ids_;
  std::vector<Tensor> bound_flags_;
};

}  // namespace tensorgrove
