#pragma once

#include "tensorgrove/env/rollout.h"

namespace tensorgrove {

class BufferedCall;
class FastLoop;

/// A step on an accelerator, which the stepper has copied already.
struct CopiedStep {
  /// The transition, whose tensors go on to the next step.
  TensorDict transition;
  /// A copy on the storing device, which nothing else has.
  TensorDict copy;
  /// The flags that end an episode, as under "next" but on the CPU. Undefined if nothing needed
  /// them.
  TensorDict flags;
};

/// Where a Stepper writes its transitions.
class Sink {
 public:
  virtual ~Sink() = default;

  /// Copies what it wants to keep. The tensors of `transition` may be overwritten afterwards.
  virtual void record(const TensorDict& transition) = 0;
  /// Offers a transition whose contiguous CPU tensors will be overwritten in place at each step.
  /// If it returns true, `record_bound` is then called for those steps instead of `record`.
  virtual bool bind(const TensorDict& /*transition*/) { return false; }
  virtual void record_bound() {}
  /// Called instead of `record` where that saves a copy.
  virtual void record_copied(const CopiedStep& step) { record(step.copy); }
  /// Whether `record_copied` needs the flags, which may cost a wait.
  virtual bool reads_flags() const { return false; }
};

/// Runs a policy in an environment, and can go on from where it stopped. Steps that no user code
/// can observe run on the environment's Dynamics, with the same results.
class Stepper {
 public:
  /// `env` must outlive it. The options `set_truncated` and `out` are for `rollout` alone.
  Stepper(Env& env, RolloutOptions options);
  Stepper(const Stepper&) = delete;
  Stepper& operator=(const Stepper&) = delete;
  ~Stepper();

  /// Takes up to `steps` steps, and returns how many. It resets what the last step has ended, so
  /// that several calls give the transitions of one long call.
  int64_t run(int64_t steps, Sink& sink) { return run(steps, sink, Ending::Pause); }
  /// The same, but leaves the environment as the last step left it. The stepper is then over.
  int64_t finish(int64_t steps, Sink& sink) { return run(steps, sink, Ending::Stop); }
  /// Whether it takes no more steps: after `finish`, an error, or the end that `when_done` names.
  bool is_over() const { return has_started_ && !input_.defined(); }

  /// Has the next run go on from `input`, whose rows must all be ready for a step.
  void set_input(TensorDict input);
  /// Hands over the input that the next run would go on from. The stepper is then over.
  TensorDict take_input() { return std::exchange(input_, {}); }
  void set_routing(std::optional<PolicyRouting> routing) { options_.routing = std::move(routing); }
  /// Reports the host objects that its recordings keep, for the host's cycle collector.
  void visit(Visitor visitor) const;

 private:
  enum class Ending : uint8_t { Pause, Stop };

  int64_t run(int64_t steps, Sink& sink, Ending ending);
  TensorDict first_input();
  /// Returns false when the given actions have run out.
  bool choose_action(const TensorDict& input);
  TensorDict call_policy(const TensorDict& input);
  /// Tells the environment how capture has gone, and gives it up for a while if it was refused.
  void review_capture();
  bool replay_action(const TensorDict& input);
  void record(Sink& sink, const TensorDict& transition);
  /// The input that follows a recorded transition. Undefined if the rollout ends there.
  TensorDict input_after(const TensorDict& transition);

  Env& env_;
  RolloutOptions options_;
  /// The policy's recordings, if it is to be captured; and the same unless they were refused.
  std::shared_ptr<BufferedCall> recordings_;
  BufferedCall* captured_ = nullptr;
  /// After a refusal, a run tries again once this many steps have passed.
  int64_t steps_until_retry_ = 0;
  /// That of the latest run, if it has paused.
  std::unique_ptr<FastLoop> loop_;
  bool has_started_ = false;
  TensorDict input_;
  /// For WhenDone::StopAtLast: the rows that have not finished, once any has, on the CPU and where
  /// the flags are; and the last record.
  Tensor running_, running_mask_;
  TensorDict previous_;
};

}  // namespace tensorgrove
