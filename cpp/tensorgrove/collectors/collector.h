#pragma once

#include <atomic>

#include "tensorgrove/env/stepper.h"

namespace tensorgrove {

struct CollectorOptions {
  /// With none, actions are random.
  Policy policy;
  /// As in RolloutOptions. The recording is kept from batch to batch.
  bool capture_policy = false;
  std::shared_ptr<capture::Inspector> inspector;
  /// Counted over all rows of the environment, and rounded up to a whole number of steps.
  int64_t frames_per_batch = 0;
  /// The batch that reaches it is the last. If it is negative, there is no last batch.
  int64_t total_frames = -1;
  /// Batches that start before this many frames have random actions, and zeros for the policy's
  /// other outputs.
  int64_t init_random_frames = 0;
  /// Start new episodes with each batch.
  bool reset_at_each_iter = false;
  /// Flag the last step of each batch as truncated and done.
  bool set_truncated = false;
  /// Number the episodes under ("collector", "traj_ids").
  bool track_traj_ids = true;
  /// Gives the first of `count` consecutive ids, where several collectors share them.
  std::function<int64_t(int64_t count)> take_ids;
  /// Gets each batch, and returns what takes its place.
  std::function<TensorDict(const TensorDict&)> postproc;
  /// Gets each batch after that, for instance to extend a replay buffer.
  std::function<void(const TensorDict&)> store;
  /// Where the policy wants its input, and where batches are kept.
  std::optional<at::Device> policy_device;
  std::optional<at::Device> storing_device;
};

/// Collects batches of a fixed size from an environment, without gradients. Episodes go on from one
/// batch to the next. After an error the partial batch is dropped, and new episodes start.
class Collector {
 public:
  /// What a checkpoint needs of it.
  struct Progress {
    int64_t frames = 0;
    int64_t batches = 0;
    int64_t next_traj_id = 0;
  };

  /// `env` must outlive it.
  Collector(Env& env, CollectorOptions options);
  Collector(const Collector&) = delete;
  Collector& operator=(const Collector&) = delete;
  virtual ~Collector() = default;

  /// The next batch, of size `[*env.batch_size(), steps_per_batch()]`. Undefined after the last.
  TensorDict next();
  /// That many steps, with none of the counting and processing that `next` adds.
  virtual TensorDict collect(int64_t steps, bool is_random);
  int64_t steps_per_batch() const { return steps_per_batch_; }

  /// The input of the next step. If it is undefined, the next batch starts with a reset.
  const TensorDict& input() const { return input_; }
  void set_input(TensorDict input) { input_ = std::move(input); }
  /// Has the next batch start new episodes.
  void reset() { set_input({}); }

  /// What the policy amounts to, as in RolloutOptions.
  void set_routing(std::optional<PolicyRouting> routing) {
    stepper_.set_routing(std::move(routing));
  }
  /// Reports the host objects that it keeps, for the host's cycle collector.
  void visit(Visitor visitor) const;

  Progress progress;

 private:
  int64_t take_ids(int64_t count);
  /// Gives `input` a tensor of trajectory ids that nothing else has, and returns it.
  Tensor own_ids(const TensorDict& input);
  /// Gives `input` zeros for what the policy would add to it, so that all batches have one layout.
  void add_policy_outputs(const TensorDict& input) const;

  Env& env_;
  CollectorOptions options_;
  int64_t rows_, steps_per_batch_;
  Stepper stepper_, random_stepper_;
  TensorDict input_;
  bool has_policy_outputs_ = false;
  std::atomic<bool> is_in_use_ = false;
};

}  // namespace tensorgrove
