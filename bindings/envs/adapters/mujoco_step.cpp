#include "envs/adapters/mujoco_step.h"

#include <cmath>

#include "containers/arguments.h"
#include "envs/adapters/ufuncs.h"
#include "runtime/casters.h"
#include "runtime/numpy_api.h"

namespace tensorgrove::python {
namespace {

using Sequence = mujoco::Engine::Sequence;

void* as_address(nb::handle number) { return reinterpret_cast<void*>(nb::cast<uintptr_t>(number)); }

std::span<double> memory_of(nb::handle array) {
  const std::optional<ArrayView> view = view_of_array(array);
  if (!view || view->format != 'd') fail(ErrorKind::Type, "MuJoCo's arrays are not float64");
  return {reinterpret_cast<double*>(const_cast<std::byte*>(view->data)),
          static_cast<size_t>(c10::multiply_integers(view->shape))};
}

mujoco::Simulation make_simulation(nb::handle declared) {
  mujoco::TaskDescription task{.name = as_string(declared.attr("name"))};
  for (const auto& [name, value] : nb::cast<nb::dict>(declared.attr("settings")))
    task.settings[as_string(name)] = nb::cast<double>(value);
  for (const auto& [name, array] : nb::cast<nb::dict>(declared.attr("arrays")))
    task.arrays[as_string(name)] = memory_of(array);
  for (const auto& [name, ufunc] : nb::cast<nb::dict>(declared.attr("functions")))
    task.functions[as_string(name)] = float64_function(ufunc);
  mujoco::Simulation::Physics physics{.model = as_address(declared.attr("model").attr("_address")),
                                      .data = as_address(declared.attr("data").attr("_address")),
                                      .substeps = load<int64_t>(declared.attr("substeps"))};
  for (const nb::handle address : declared.attr("warnings"))
    physics.warnings.push_back(static_cast<const int*>(as_address(address)));
  const mujoco::Engine engine(
      [&](const char* name) { return as_address(declared.attr("find_symbol")(name)); });
  return {engine, task, std::move(physics)};
}

Sequence sequence_named(const std::string& name) {
  return name == "with_forces"   ? Sequence::WithForces
         : name == "interleaved" ? Sequence::Interleaved
                                 : Sequence::Plain;
}

/// An attribute of `declared`, which keeps it alive.
nb::handle borrowed(nb::handle declared, const char* name) {
  return nb::getattr(declared, name).ptr();
}

}  // namespace

MujocoStep::MujocoStep(nb::handle declared)
    : declared_(nb::borrow(declared)),
      data_(as_address(declared.attr("data").attr("_address"))),
      simulation_(make_simulation(declared)),
      sequence_(sequence_named(as_string(declared.attr("sequence")))),
      options_(borrowed(declared, "options")),
      pattern_(borrowed(declared, "result")),
      reward_position_(load<size_t>(declared.attr("reward_position"))),
      runge_kutta_(load<int64_t>(declared.attr("runge_kutta"))),
      action_format_(as_string(declared.attr("action_format")).at(0)),
      observation_(memory_of(borrowed(declared, "observation"))) {
  TORCH_CHECK(PyTuple_CheckExact(pattern_.ptr()) && reward_position_ + 3 <= nb::len(pattern_));
  if (observation_.size() != simulation_.latest().observation.size())
    fail(ErrorKind::Value, "the observation does not have the size of its space");
  const auto attribute = [](nb::handle entry) {
    return Attribute{nb::object(entry[0]).ptr(), nb::object(entry[1]).ptr()};
  };
  for (const nb::handle entry : declared.attr("counters"))
    counters_.push_back({attribute(entry), nb::cast<double>(entry[2])});
  for (const nb::handle entry : declared.attr("conditions"))
    conditions_.push_back(attribute(entry));
  for (const nb::handle entry : declared.attr("endings")) endings_.push_back(attribute(entry));
}

bool MujocoStep::read_action(nb::handle action) {
  const std::span<double> out = simulation_.action();
  const std::optional<ArrayView> view = view_of_array(action);
  if (!view || view->format != action_format_ || !view->shape.equals({std::ssize(out)}))
    return false;
  if (view->format == 'f') {
    std::copy_n(reinterpret_cast<const float*>(view->data), out.size(), out.begin());
  } else {
    std::copy_n(reinterpret_cast<const double*>(view->data), out.size(), out.begin());
  }
  return true;
}

bool MujocoStep::begin(nb::handle action, int64_t repeats) {
  static const nb::handle timestep = interned("timestep");
  static const nb::handle integrator = interned("integrator");
  const auto is_set = [](const Attribute& flag) { return is_true(flag.get()); };
  if (!std::ranges::all_of(conditions_, is_set) || std::ranges::any_of(endings_, is_set))
    return false;
  mujoco::Simulation::Request request{.sequence = sequence_, .steps = repeats};
  for (Counter& counter : counters_) {
    const nb::object count = counter.attribute.get();
    if (!nb::try_cast(count, counter.count, /*convert=*/false)) return false;
    const double left = std::ceil(counter.limit) - static_cast<double>(counter.count);
    if (left < static_cast<double>(request.steps))
      request.steps = static_cast<int64_t>(std::max(left, 1.0));
  }
  // The options are read anew each time, since users may change the model.
  if (sequence_ == Sequence::WithForces)
    request.timestep = nb::cast<double>(Attribute{options_, timestep}.get());
  // The Runge-Kutta integrator cannot go on from `mj_step1`.
  if (sequence_ == Sequence::Interleaved &&
      nb::cast<int64_t>(Attribute{options_, integrator}.get()) == runge_kutta_)
    request.sequence = Sequence::WithPositions;
  if (is_busy() || !read_action(action)) return false;
  request_ = request;
  owner_ = std::this_thread::get_id();
  has_run_ = false;
  taken_ = 0;
  return true;
}

void MujocoStep::run() {
  simulation_.run(request_);
  std::ranges::copy(simulation_.latest().observation, observation_.begin());
  has_run_ = true;
}

void call_without_gil(const std::function<void()>& work) {
  {
    const nb::gil_scoped_release released;
    work();
  }
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
}

void MujocoStep::run_without_gil() {
  try {
    call_without_gil([this] { run(); });
  } catch (const std::exception&) {
    abandon();
    throw;
  }
}

bool MujocoStep::count_step() {
  bool is_truncated = false;
  for (Counter& counter : counters_) {
    counter.attribute.set(nb::int_(++counter.count));
    is_truncated |= static_cast<double>(counter.count) >= counter.limit;
  }
  if (is_truncated) {
    for (const Attribute& ending : endings_) ending.set(Py_True);
  }
  return is_truncated;
}

nb::object MujocoStep::take() {
  const mujoco::Simulation::Run& latest = simulation_.latest();
  if (taken_ == latest.results.size()) {
    abandon();
    PyErr_SetString(borrowed(declared_, "error").ptr(), latest.error.value().c_str());
    throw nb::python_error();
  }
  const auto [reward, terminated] = latest.results[taken_++];
  if (taken_ == latest.results.size() && !latest.error) {
    abandon();
    if (latest.has_warned) {
      nb::list before;
      for (const int count : latest.warnings) before.append(count);
      declared_.attr("report_warnings")(before);
    }
  }
  const std::array<nb::object, 3> values{nb::float_(reward), nb::bool_(terminated),
                                         nb::bool_(count_step())};
  const size_t size = PyTuple_GET_SIZE(pattern_.ptr());
  nb::object result = own(PyTuple_New(static_cast<Py_ssize_t>(size)));
  for (size_t at = 0; at < size; ++at) {
    const bool is_fresh = at >= reward_position_ && at < reward_position_ + values.size();
    PyObject* item =
        is_fresh ? values[at - reward_position_].ptr() : PyTuple_GET_ITEM(pattern_.ptr(), at);
    PyTuple_SET_ITEM(result.ptr(), at, Py_NewRef(item));
  }
  return result;
}

void bind_mujoco_step(nb::module_& module) {
  module.def(
      "step_mujoco_task",
      [](nb::handle simulation, nb::handle action) {
        MujocoStep step(simulation);
        if (!step.begin(action, 1)) fail(ErrorKind::Value, "the task cannot take this step");
        step.run_without_gil();
        return Any{step.take()};
      },
      nb::arg("simulation"), nb::arg("action"),
      "One compiled step, to compare with the simulator's own.");
}

}  // namespace tensorgrove::python
