#pragma once

#include <memory>

#include "tensorgrove/capture/cache.h"
#include "tensorgrove/capture/tape.h"

namespace tensorgrove::capture {

/// One recorded call of a function: its tape, and where its arguments and results are on that.
class Graph {
 public:
  struct Recorded {
    Values results;
    /// Null if the call cannot be replayed, for the reason in `refusal`. With no reason, it has met
    /// new parameters, and can be recorded again.
    std::shared_ptr<Graph> graph;
    std::string refusal;
  };
  /// Calls `function` with all its usual effects, and records it. Unless `parameters` is null, the
  /// function may compute gradients, and those that it reaches are added.
  static Recorded record(const Function& function, const Arguments& arguments, Inspector& inspector,
                         Parameters* parameters);

  /// `frame` has the real tensors of the recording's outputs, in the order of `outputs`.
  Graph(Recording& recording, const Frame& frame, c10::ArrayRef<Tensor> inputs,
        c10::ArrayRef<Tensor> outputs);

  // The `inputs` of the following are those that `gradients` gives for the arguments.

  /// Whether the tape's private copies of these inputs behave as the inputs themselves would.
  bool can_copy(c10::ArrayRef<Tensor> inputs) const;
  /// Whether these inputs have the values that it last had.
  bool has_seen(c10::ArrayRef<Tensor> inputs) const;

  /// Does what the function would. Returns nothing, and changes nothing, where the tape fails.
  std::optional<Values> replay(const Arguments& arguments, c10::ArrayRef<Tensor> inputs);

  struct Checked {
    Values results;
    /// What the replay had otherwise. Empty if nothing.
    std::string difference;
  };
  /// Calls `function`, and compares a replay with that. Returns nothing as `replay` does.
  std::optional<Checked> check(const Function& function, const Arguments& arguments,
                               c10::ArrayRef<Tensor> inputs);

  /// The steps of a replay from fixed inputs to fixed outputs: `targets` has a contiguous tensor
  /// for each leaf of the one result. The step is empty if the result has other keys or shapes.
  Step bind(c10::ArrayRef<Tensor> inputs, const TensorDict& targets);

  /// Notes a replay, by `replay` or by a step of `bind`, for the cache's choice of what to keep.
  void count_replay() {
    misses = 0;
    ++replays;
  }

  Tape tape;
  Gradients gradients;
  /// What else must hold for a replay. It may be null.
  std::shared_ptr<const Guard> guard;
  /// How many replays were found right, and whether one had other inputs than the recording.
  int checks = 0;
  bool has_checked_other_inputs = false;
  /// Whether the recorded call left a new tensor in the guarded state, as an optimiser's first step
  /// does. Later calls then do something else.
  bool has_made_state = false;
  int64_t replays = 0;
  /// How often the tape has failed since it last held.
  int64_t misses = 0;

 private:
  /// Where a tensor of `frame_` is: an output of the tape, or else exactly one of its inputs.
  struct Place {
    bool is_input;
    size_t position;
  };

  void load(c10::ArrayRef<Tensor> inputs, bool skips_unused) const;
  bool bind_entries(const TensorDict& result, const TensorDict& targets,
                    std::vector<std::pair<Tensor, Tensor>>& pairs) const;

  /// Its tensors are the tape's buffers. Its results end with those of `gradients`.
  Frame frame_;
  std::unordered_map<const c10::TensorImpl*, Place> places_;
  /// For each output, the recorded tensor if it is external.
  std::vector<Tensor> external_outputs_;
};

}  // namespace tensorgrove::capture
