#pragma once

#include <utility>

#include "tensorgrove/env/env_specs.h"

namespace tensorgrove {

class Dynamics;

struct EnvOptions {
  c10::DimVector batch_size;
  std::optional<at::Device> device;
};

/// Checks that an environment makes on what its subclass returns.
struct EnvChecks {
  /// Compare the dtype of every output with its spec's.
  bool run_type_checks = false;
  bool allow_done_after_reset = false;
};

struct ResetOptions {
  /// Show `on_reset` only the reset masks, so that it cannot take the old state for a wanted one.
  bool select_reset_only = false;
  /// Passed on to `on_reset` untouched. From Python, the keyword arguments.
  Object arguments;
  /// Says that the masks pick exactly the rows of `Env::has_reset_ended_rows`, so that nothing need
  /// read them.
  bool is_own_reset = false;
};

/// An environment: a subclass sets the specs and supplies `on_reset`, `on_step` and `on_seed`.
/// Everything else, such as done flags, partial resets and rollouts, is done here, once.
///
/// Use one environment from one thread at a time.
class Env : public Shared {
 public:
  explicit Env(const EnvOptions& options = {}) : specs_(options.batch_size, options.device) {}

  EnvSpecs& specs() {
    refresh_specs(specs_);
    return specs_;
  }
  const c10::DimVector& batch_size() { return specs().batch_size(); }

  /// Starts an episode, and returns its observations and flags. With an `input` they are merged
  /// into that, in the rows that its "_reset" masks pick.
  virtual TensorDict reset(const TensorDict& input = {}, const ResetOptions& options = {});
  /// Acts on `input`, stores the outcome under its "next" key and returns it. A "_step" mask picks
  /// the rows to step.
  virtual TensorDict step(const TensorDict& input);
  /// Adds a sample of the action spec to `input`, or returns it alone.
  virtual TensorDict rand_action(const TensorDict& input = {});
  /// The transition, and the next input with its finished rows already reset.
  virtual std::pair<TensorDict, TensorDict> step_and_maybe_reset(const TensorDict& input);
  /// Resets the rows of `input` that are done.
  virtual TensorDict maybe_reset(const TensorDict& input);
  /// Whether an episode has ended in any row. If so, it writes the reset masks into `input`.
  virtual bool has_ended(const TensorDict& input);
  /// The input that follows `transition`: "next" lifted to the root, without rewards. An outcome
  /// that no spec lists is lifted only in place of an older value, so that all inputs have one
  /// form.
  virtual TensorDict step_mdp(const TensorDict& transition);

  TensorDict rand_step(const TensorDict& input = {}) { return step(rand_action(input)); }
  /// Seeds the dynamics, not random actions, and returns the seed for the next environment.
  virtual uint64_t set_seed(uint64_t seed);
  /// Zeros in the layout of a transition.
  TensorDict fake_tensordict();

  /// For an environment that wraps this one: what `reset` would merge into `input`, and what `step`
  /// would store under "next". Rows that a mask leaves out hold anything.
  virtual TensorDict first_of(const TensorDict& input, const ResetOptions& options = {});
  virtual TensorDict next_of(const TensorDict& input);
  /// The rest of `reset`: checks `fresh`, which `first_of` gave, and merges it into `input`.
  TensorDict after_reset(const TensorDict& input, TensorDict fresh);
  /// The same without the check.
  TensorDict merge_first(const TensorDict& input, const TensorDict& fresh);

  /// Whether the rows that a "_step" mask leaves out keep their state. `step` then gives them the
  /// observations and flags of its input, and no reward.
  virtual bool skips_rows() const { return false; }
  /// Whether the environment promises never to change a tensor or an object that it has returned.
  virtual bool returns_fresh_tensors() const { return false; }
  /// Whether the environment promises that `reset`, `step`, `step_mdp` and the methods that combine
  /// them do what those of this class do. On an accelerator, rollouts then copy and wait less.
  virtual bool has_plain_loop() const { return false; }
  /// Whether the latest step has itself reset all rows that it ended. A reset of just those rows,
  /// even if there are none, then only hands over their first observations.
  virtual bool has_reset_ended_rows() const { return false; }
  /// Whether inputs must have exactly the environment's batch size. One with no batch size of its
  /// own and no state may say no, and is then stepped on a batch of any shape.
  virtual bool batch_locked() const { return true; }
  /// Whether `dynamics` would return any now.
  bool offers_dynamics();
  /// The raw interface of the environment as it is now, or null.
  std::unique_ptr<Dynamics> dynamics();
  virtual void close() { is_closed = true; }

  /// While one of these lives, the environment's outputs are copied as they arrive, unless it
  /// `returns_fresh_tensors`. A rollout holds one, so that a reused buffer cannot change its past.
  class Isolation {
   public:
    explicit Isolation(Env& env) : env_(env) { ++env_.isolations_; }
    Isolation(const Isolation&) = delete;
    Isolation& operator=(const Isolation&) = delete;
    ~Isolation() { --env_.isolations_; }

   private:
    Env& env_;
  };

  /// Suspends all Isolation, for a caller that copies the outputs itself.
  class Borrowing {
   public:
    explicit Borrowing(Env& env) : env_(env), isolations_(std::exchange(env.isolations_, 0)) {}
    Borrowing(const Borrowing&) = delete;
    Borrowing& operator=(const Borrowing&) = delete;
    ~Borrowing() { env_.isolations_ += isolations_; }

   private:
    Env& env_;
    int isolations_;
  };

  void visit(Visitor visitor) const override { specs_.visit(visitor); }

  EnvChecks checks;
  bool is_closed = false;
  /// How many steps have run on its dynamics. It shows whether rollouts take the fast loop.
  int64_t fast_steps = 0;
  /// How many calls of a policy have been replays of a recording.
  int64_t replayed_steps = 0;
  /// Why the policy of the latest rollout that had one was not captured. Empty if it was.
  std::string why_not_captured = "no rollout has had a policy";

 protected:
  /// A new container of first observations. `input` may be undefined. Missing flags are false.
  virtual TensorDict on_reset(const TensorDict& input, const ResetOptions& options) = 0;
  /// A new container of observations, reward and flags, for the action in `input`.
  virtual TensorDict on_step(const TensorDict& input) = 0;
  virtual void on_seed(uint64_t seed) = 0;
  /// Say yes only while stepping on `make_dynamics` cannot be told from calling the methods above.
  virtual bool has_dynamics() { return false; }
  virtual std::unique_ptr<Dynamics> make_dynamics();
  /// Whether the latest `on_step` only passed on the `next_of` of an environment with these specs.
  virtual bool has_passed_through() const { return false; }
  /// The body of `rand_action`.
  virtual TensorDict on_rand_action(const TensorDict& input);
  /// `output`, or under an Isolation a deep copy of it.
  TensorDict isolated(TensorDict output) const;
  /// Applies the specs' `maskings` to the masks in `data`.
  void take_masks(const TensorDict& data);
  /// Runs before each use of the specs, for an environment that derives them from others.
  virtual void refresh_specs(EnvSpecs& /*specs*/) {}

 private:
  friend class Dynamics;

  /// The dimensions that `input` has before the environment's own. Throws if it may have none.
  c10::DimVector lead_of(const char* op, const TensorDict& input) const;
  TensorDict accept(const char* op, TensorDict output, const TensorDict& input) const;
  /// What `first_of` and `next_of` make of the results of `on_reset` and `on_step`.
  TensorDict complete_reset(TensorDict output, const TensorDict& input);
  TensorDict complete_step(TensorDict output, const TensorDict& input);
  TensorDict next_of_some(const StepPlan& plan, const TensorDict& input);

  EnvSpecs specs_;
  /// What the latest step's input had under "next", such as a policy's recurrent state.
  std::vector<Path> preset_keys_;
  int isolations_ = 0;
};

}  // namespace tensorgrove
