#pragma once

#include <atomic>

#include "tensorgrove/env/env.h"
#include "tensorgrove/parallel/thread_pool.h"
#include "tensorgrove/sims/simulator.h"

namespace tensorgrove {

struct NativeOptions {
  /// The batch size. With none, the environment is a single one.
  std::optional<int64_t> num_envs;
  int64_t num_threads = 1;
  /// Discrete actions as positions, where the default is one-hot.
  bool categorical_action_encoding = false;
  /// By default, the simulator's.
  std::optional<int64_t> max_episode_steps;
  std::optional<at::Device> device;
};

/// Environments that run in this library, many at a time. Results do not depend on the number of
/// threads. `set_seed` seeds their starts, and torch's generator their random actions.
class NativeEnv : public Env {
 public:
  /// One of `native::classic_control_names`.
  explicit NativeEnv(std::string_view name, const NativeOptions& options = {});
  explicit NativeEnv(std::unique_ptr<native::Simulator> simulator,
                     const NativeOptions& options = {});

  /// A copy of the state variables, as doubles in a last dimension.
  Tensor state();
  void set_state(const Tensor& state);
  /// Saves and restores all that later steps depend on: states, step counts and the seed.
  TensorDict checkpoint();
  void restore(const TensorDict& checkpoint);

  bool skips_rows() const override { return true; }
  bool returns_fresh_tensors() const override { return true; }

 protected:
  /// For a host language, which must then call `open`.
  NativeEnv() = default;
  void open(std::string_view name, const NativeOptions& options);
  /// Runs `work`, which is long and calls no host code, so Python can release the GIL.
  virtual void without_host(c10::function_ref<void()> work) { work(); }

  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) override;
  TensorDict on_step(const TensorDict& input) override;
  void on_seed(uint64_t seed) override;
  TensorDict on_rand_action(const TensorDict& input) override;
  bool has_dynamics() override { return has_own_specs(); }
  std::unique_ptr<Dynamics> make_dynamics() override;

 private:
  class NativeDynamics;

  void open(std::unique_ptr<native::Simulator> simulator, const NativeOptions& options);
  void require_open() const;
  /// Whether the specs are still those that the simulator was given.
  bool has_own_specs();
  size_t count() const { return population_.elapsed.size(); }
  c10::DimVector shape_with(c10::IntArrayRef features) const;
  /// A contiguous copy of `rows` on the CPU, or an undefined tensor if `rows` is one.
  Tensor as_mask(const Tensor& rows) const;
  std::vector<double> read_actions(const TensorDict& input, const Tensor& mask) const;
  // The work of a reset, a step and a random action, on memory that the caller has allocated.
  void reset_into(const Tensor& mask, float* observation);
  void step_into(const TensorDict& input, const Tensor& mask, const native::Records& records);
  void draw_into(std::byte* action);
  at::ScalarType action_dtype() const { return facts_.choices > 0 ? at::kLong : at::kFloat; }
  void play(const TensorDict& trajectory);
  /// Shares the environments out among the threads, for `steps` steps each.
  void spread(size_t steps, const Tensor& mask, c10::function_ref<void(native::Range)> work);

  std::unique_ptr<native::Simulator> simulator_;
  native::Simulator::Facts facts_{};
  native::Population population_;
  std::optional<parallel::ThreadPool> pool_;
  c10::DimVector batch_;
  c10::DimVector action_shape_;
  Ref<Spec> action_spec_;
  TensorDict action_parameters_;
  /// The plan of the original specs, to notice when they are replaced.
  std::shared_ptr<const StepPlan> plan_;
  std::atomic<bool> is_in_use_ = false;
};

}  // namespace tensorgrove
