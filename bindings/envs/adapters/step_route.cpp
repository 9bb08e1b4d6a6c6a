#include "envs/adapters/step_route.h"

#include "containers/arguments.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove::python {
namespace {

// A decision costs about as much as this many compiled steps save. So a simulator whose settings
// keep changing, say for a weight that is annealed at every step, is left to Python for a while.
constexpr int64_t kStepsToRepay = 16;
constexpr int64_t kPatience = 4;
constexpr int64_t kPause = 512;

}  // namespace

void StepRoute::check_idle() const {
  if (step_ && step_->is_busy())
    fail(ErrorKind::Runtime, "the environment is in mid-step. Use it from one thread at a time.");
}

void StepRoute::decide(nb::handle adapter) {
  StepRoute next;
  next.short_lived_ = short_lived_;
  next.plan_ = adapter.attr("_plan_steps")();
  next.is_absent_ = next.plan_.is_none();
  if (next.is_absent_) {
    next.obstacle_ = "its task has no compiled step";
  } else {
    next.simulator_ = nb::getattr(next.plan_, "simulator").ptr();
    next.guards_.emplace(nb::getattr(next.plan_, "guards"));
    next.obstacle_ = next.guards_->is_complete() ? as_string(next.plan_.attr("obstacle"))
                                                 : "one of its classes has changed too often";
  }
  try {
    if (next.obstacle_.empty())
      next.step_ = std::make_shared<MujocoStep>(nb::getattr(next.plan_, "simulation"));
  } catch (const Error& error) {
    next.obstacle_ = error.what();
  }
  check_idle();
  // The old plan is freed afterwards, since that may run Python code.
  std::swap(*this, next);
}

std::shared_ptr<MujocoStep> StepRoute::begin(nb::handle adapter, nb::handle action,
                                             int64_t repeats) {
  static const nb::handle simulator = interned("_env");
  check_idle();
  if (pause_ > 0) --pause_;
  if (is_absent_ || !direct_route() || pause_ > 0) return nullptr;
  if (!guards_ || !nb::getattr(adapter, simulator).is(simulator_) || !guards_->hold()) {
    short_lived_ = guards_ && age_ < kStepsToRepay ? short_lived_ + 1 : 0;
    if (short_lived_ > kPatience) {
      short_lived_ = kPatience - 1;
      pause_ = kPause;
      return nullptr;
    }
    decide(adapter);
  }
  ++age_;
  const std::shared_ptr<MujocoStep> step = step_;
  return step && step->begin(action, repeats) ? step : nullptr;
}

std::string StepRoute::obstacle(nb::handle adapter) {
  short_lived_ = 0;
  decide(adapter);
  return obstacle_.empty() && !direct_route() ? "the direct route is off" : obstacle_;
}

void StepRoute::visit(Visitor visitor) const {
  if (plan_.is_valid()) visitor(plan_.ptr());
  if (step_) visitor(step_->declared().ptr());
}

}  // namespace tensorgrove::python
