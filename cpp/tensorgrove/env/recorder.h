#pragma once

#include "tensorgrove/env/column.h"
#include "tensorgrove/env/stepper.h"

namespace tensorgrove {

/// Copies one container after another into trajectory storage of shape `[*batch, time]`, and keeps
/// none of them. The layout is learnt from the first, since policies add entries that no spec
/// lists.
class Recorder final : public Sink {
 public:
  explicit Recorder(Duration duration) : duration_(duration) {}

  /// Once the keys or shapes of a step are not those of the first, steps are kept one by one, and
  /// the trajectory is a lazy stack of them.
  void record(const TensorDict& step) override;
  bool bind(const TensorDict& transition) override;
  void record_bound() override;
  void record_copied(const CopiedStep& step) override { add(step.copy, /*is_copy=*/true); }
  /// The trajectory. Gradients reach the steps' tensors. Call it once, after at least one step.
  TensorDict finish();

 private:
  /// One entry over time: a tensor's column, a container's tracks, or non-tensor data.
  struct Track {
    std::optional<Column> column;
    bool is_nested = false;
    Header header;
    Entries keys;
    std::vector<Track> children;
    std::vector<ObjectArray> objects;
    /// Of non-tensor data, for errors.
    Path key;
  };

  Track learn(const Value& value, const Trail& trail) const;
  static bool fits(const Track& track, const Value& value);
  static void append(Track& track, const Value& value, const leaf::Router& router, bool is_copy);
  void add(const TensorDict& step, bool is_copy);
  bool bind(Track& track, const Value& value);
  Value join(Track& track) const;

  Duration duration_;
  int64_t steps_ = 0;
  size_t time_dim_ = 0;
  Track root_;
  /// Every step, if they differ.
  std::vector<TensorDict> separate_;
  std::vector<std::pair<Column*, const std::byte*>> bound_;
};

/// The flags of a transition that say that it was truncated. Throws if the specs have none.
std::vector<Path> truncation_keys(const char* op, const StepPlan& plan);
/// Sets those flags in the last step of `trajectory`.
void flag_last_step(const TensorDict& trajectory, c10::ArrayRef<Path> flags);

}  // namespace tensorgrove
