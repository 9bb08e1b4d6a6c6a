#include "tensorgrove/sims/mujoco_simulation.h"

#include <algorithm>

namespace tensorgrove::mujoco {

Simulation::Simulation(const Engine& engine, const TaskDescription& task, Physics physics)
    : engine_(engine),
      task_(make_gymnasium_task(task)),
      physics_(std::move(physics)),
      controls_(task.array("ctrl")),
      action_(controls_.size()) {
  if (!task_) task_ = make_dm_control_task(task);
  if (!task_) fail(ErrorKind::Value, "there is no MuJoCo task ", task.name);
  if (physics_.substeps < 1) fail(ErrorKind::Value, "a step must have at least one time step");
  latest_.warnings.resize(physics_.warnings.size());
  // These throw now for any index that the model lacks.
  task_->evaluate({.action = action_, .start = task_->position(), .seconds = 1});
  task_->observe(latest_.observation);
}

void Simulation::run(const Request& request) {
  latest_.results.clear();
  latest_.has_warned = false;
  const auto count_of = [](const int* count) { return *count; };
  Task::Step step{.action = action_,
                  .seconds = request.timestep * static_cast<double>(physics_.substeps)};
  while (std::ssize(latest_.results) < request.steps) {
    step.start = task_->position();
    std::ranges::copy(action_, controls_.begin());
    std::ranges::transform(physics_.warnings, latest_.warnings.begin(), count_of);
    latest_.error =
        engine_.advance(physics_.model, physics_.data, request.sequence, physics_.substeps);
    if (latest_.error) return;
    latest_.results.push_back(task_->evaluate(step));
    latest_.has_warned =
        !std::ranges::equal(physics_.warnings, latest_.warnings, std::less_equal(), count_of);
    if (latest_.has_warned || latest_.results.back().terminated) break;
  }
  latest_.observation.clear();
  task_->observe(latest_.observation);
}

}  // namespace tensorgrove::mujoco
