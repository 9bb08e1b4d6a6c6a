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
  /// `ids` is a contiguous CPU tensor whose values the stepper's input has under
  /// `trajectory_ids_key`. Both are changed in place, so that the policy sees the id that is
  /// recorded.
  EpisodeRecorder(Recorder& recorder, std::shared_ptr<const StepPlan> plan, Tensor ids,
                  TakeIds take)
      : recorder_(recorder), plan_(std::move(plan)), ids_(std::move(ids)), take_(std::move(take)) {}

  void record(const TensorDict& transition) override;
  bool bind(const TensorDict& transition) override;
  void record_bound() override;
  void record_copied(const CopiedStep& step) override;
  bool reads_flags() const override { return true; }

 private:
  /// Returns whether any of `flags`, which have equally many elements for each row, was set.
  bool renew_ids(c10::ArrayRef<Tensor> flags);
  /// The ids that `transition` has, if they have the form of its own. Else undefined.
  Tensor ids_in(const TensorDict& transition) const;
  /// Renews the ids of the rows that `flags` end, in `own` too if that is defined.
  void follow_endings(const TensorDict& flags, const Tensor& own);
  void copy_ids_to(const Tensor& target) const;

  Recorder& recorder_;
  std::shared_ptr<const StepPlan> plan_;
  Tensor ids_;
  TakeIds take_;
  Tensor bound_ids_;
  std::vector<Tensor> bound_flags_;
};

}  // namespace tensorgrove
