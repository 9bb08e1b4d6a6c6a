#pragma once

#include <thread>

#include "runtime/torch_api.h"
#include "tensorgrove/batch/split_step.h"
#include "tensorgrove/sims/mujoco_simulation.h"

namespace tensorgrove::python {

/// Stands in for the `step` of a MuJoCo task in Python. It works on that task's own model, data and
/// counters, and returns what the task would, so the two can take turns.
///
/// A step is `begin`, then `run`, and then `take` for each repeat of the action.
class MujocoStep final : public batch::StepJob {
 public:
  /// `declared` is a `Simulation` of `libs/_mujoco`. Throws if it cannot be stepped.
  explicit MujocoStep(nb::handle declared);

  /// Prepares to play `action` up to `repeats` times. Returns false if Python must do this step.
  bool begin(nb::handle action, int64_t repeats);
  /// It needs no GIL.
  void run() override;
  void run_without_gil();
  /// Whether a step has begun and is not over.
  bool is_busy() const { return owner_ != std::thread::id(); }
  /// Whether this thread began a step that has more to take.
  bool has_result() const { return owner_ == std::this_thread::get_id() && has_run_; }
  /// The next result, or its exception. Its observation is that of the last repeat, in an array
  /// that the next step overwrites.
  nb::object take();
  void abandon() override {
    if (owner_ == std::this_thread::get_id()) owner_ = {};
  }
  const void* state() const override { return data_; }

  /// The one Python object that it holds.
  nb::handle declared() const { return declared_; }

 private:
  /// An attribute of an object that `declared_` owns.
  struct Attribute {
    nb::handle object, name;

    nb::object get() const { return own(PyObject_GetAttr(object.ptr(), name.ptr())); }
    void set(nb::handle value) const { nb::setattr(object, name, value); }
  };
  /// The steps of the episode so far, and the number at which it is truncated.
  struct Counter {
    Attribute attribute;
    double limit;
    int64_t count = 0;
  };

  bool read_action(nb::handle action);
  /// Counts a step, and returns whether that truncates the episode.
  bool count_step();

  nb::object declared_;
  void* data_;
  mujoco::Simulation simulation_;
  mujoco::Simulation::Request request_;
  mujoco::Engine::Sequence sequence_;
  nb::handle options_, pattern_;
  size_t reward_position_;
  int64_t runge_kutta_;
  char action_format_;
  std::span<double> observation_;
  std::vector<Counter> counters_;
  /// Those that must be true for a step to be compiled.
  std::vector<Attribute> conditions_;
  /// Those that a truncation makes true. They must be false for a step to be compiled.
  std::vector<Attribute> endings_;
  std::thread::id owner_;
  bool has_run_ = false;
  size_t taken_ = 0;
};

/// Calls `work` without the GIL. Throws the exception of a Python callback that failed meanwhile.
void call_without_gil(const std::function<void()>& work);

void bind_mujoco_step(nb::module_& module);

}  // namespace tensorgrove::python
