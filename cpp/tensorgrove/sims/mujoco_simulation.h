#pragma once

#include "tensorgrove/sims/mujoco_engine.h"
#include "tensorgrove/sims/mujoco_task.h"

namespace tensorgrove::mujoco {

/// Steps a task on an mjModel and an mjData that the caller owns and resets.
class Simulation {
 public:
  struct Physics {
    const void* model = nullptr;
    void* data = nullptr;
    /// The time steps in one step of the task.
    int64_t substeps = 1;
    /// MuJoCo's count of each kind of warning. A run stops after a step that raises one of these.
    std::vector<const int*> warnings;
  };
  struct Request {
    Engine::Sequence sequence = Engine::Sequence::Plain;
    double timestep = 0;
    /// How often to repeat the action, unless the episode ends first.
    int64_t steps = 1;
  };
  /// What a run gave.
  struct Run {
    /// One for each step that MuJoCo finished.
    std::vector<Task::Result> results;
    /// After the last of those.
    std::vector<double> observation;
    /// Whether the last of those raised a warning, and the counts from before it.
    bool has_warned = false;
    std::vector<int> warnings;
    /// MuJoCo's message, if the step after those failed.
    std::optional<std::string> error;
  };

  /// Throws if there is no such task, or if the model does not suit it.
  Simulation(const Engine& engine, const TaskDescription& task, Physics physics);

  /// Where to put the action for the next run.
  std::span<double> action() { return action_; }
  /// It touches no other state than this object's and the mjData.
  void run(const Request& request);
  /// Before any run, it has just the observation.
  const Run& latest() const { return latest_; }

 private:
  Engine engine_;
  std::unique_ptr<Task> task_;
  Physics physics_;
  Array controls_;
  std::vector<double> action_;
  Run latest_;
};

}  // namespace tensorgrove::mujoco
