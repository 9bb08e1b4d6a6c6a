#pragma once

#include <functional>

#include "tensorgrove/env/env.h"
#include "tensorgrove/env/step_buffer.h"

namespace tensorgrove {

/// The raw interface of an environment, single or batched. It writes each outcome over the last
/// one in a StepBuffer, where `Env::step` would make new tensors, and gives the same values.
///
/// Get one from `Env::dynamics`. It must not outlive its environment.
class Dynamics {
 public:
  explicit Dynamics(Env& env) : env_(env) {}
  Dynamics(const Dynamics&) = delete;
  Dynamics& operator=(const Dynamics&) = delete;
  virtual ~Dynamics() = default;

  /// What a subclass says of itself, in its constructor.
  struct Traits {
    /// The entries that `on_step` writes. Done flags that are not among them are derived.
    std::vector<Path> outputs;
    /// Whether a step needs nothing of its input but the values of the actions: no other entry,
    /// and no gradient.
    bool reads_only_actions = false;
    /// Whether it has `on_reset`.
    bool can_reset = false;
  };
  const Traits& traits() const { return traits_; }

  /// The keys of a buffer that it can be bound to: its outputs, and all done flags.
  std::vector<Path> buffer_keys() const;
  /// Makes `outcome` the buffer that it writes to. Returns false if that has other keys, shapes or
  /// dtypes than it needs. Call it once.
  bool bind(StepBuffer outcome);
  const StepBuffer& outcome() const { return outcome_; }
  /// False once the environment has been changed or closed. Ask after running code that might have.
  bool is_current() const;
  /// Whether the latest step may have run such code.
  virtual bool has_run_user_code() const { return true; }

  /// Steps all rows on `input`, and keeps none of its tensors. Normally returns an undefined
  /// container. An outcome that does not fit the buffer, say for its gradient, is returned instead.
  TensorDict step(const TensorDict& input);
  /// Resets the rows that a contiguous boolean CPU tensor picks, or all if it is undefined. The
  /// buffer's other rows may then hold anything. It returns what does not fit, as `step` does.
  TensorDict reset(const Tensor& rows);

  /// A function that writes what `Env::rand_action` would draw into `input`, or an empty one.
  virtual std::function<void()> sampler(const StepBuffer& input);
  /// Whether `play` exists. It needs no `bind`.
  virtual bool can_play() const { return false; }
  /// A whole random rollout with resets in one call. `trajectory` has plain contiguous tensors in
  /// the layout of a transition, with time as the last batch dimension.
  virtual void play(const TensorDict& /*trajectory*/) {}

 protected:
  /// Checks the forms of `slots`, which are those of `traits().outputs` in order, and keeps them.
  virtual bool on_bind(std::vector<Slot> slots) = 0;
  /// Fills the slots, or else returns what `Env::on_step` would.
  virtual TensorDict on_step(const TensorDict& input) = 0;
  /// Fills the slots but for rewards and flags, or else returns what `Env::on_reset` would.
  virtual TensorDict on_reset(const Tensor& /*rows*/) { return {}; }

  Traits traits_;

 private:
  friend class Env;

  /// A done flag that is set wherever one of `sources` is.
  struct DerivedFlag {
    const Slot* flag;
    c10::SmallVector<const Slot*, 2> sources;
  };

  bool bind_flags(const DoneGroup& group);

  Env& env_;
  /// The environment that handed it out, which may wrap `env_`, and the state of its specs then.
  Env* owner_ = &env_;
  uint64_t version_ = 0;
  uint64_t epoch_ = 0;
  StepBuffer outcome_;
  std::vector<const Slot*> flags_;
  std::vector<DerivedFlag> derived_;
};

}  // namespace tensorgrove
