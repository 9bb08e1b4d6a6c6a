#include <c10/util/ScopeExit.h>

#include "containers/arguments.h"
#include "envs/adapters/outcome.h"
#include "envs/adapters/step_route.h"
#include "envs/bind.h"
#include "envs/python_env.h"
#include "specs/spec_types.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/env/dynamics.h"
#include "tensorgrove/leaf/numbers.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove::python {
namespace {

/// A method that is reached from an adapter through attributes, as in "_env.step".
class DottedMethod {
 public:
  explicit DottedMethod(nb::handle name) {
    for (const nb::handle part : name.is_none() ? nb::list() : name.attr("split")("."))
      names_.push_back(interned(as_string(part).c_str()));
  }
  bool exists() const { return !names_.empty(); }
  nb::handle name() const { return names_.back(); }
  /// The object that has the method.
  nb::object owner(nb::handle adapter) const {
    nb::object object = nb::borrow(adapter);
    for (size_t at = 0; at + 1 < names_.size(); ++at)
      object = own(PyObject_GetAttr(object.ptr(), names_[at].ptr()));
    return object;
  }

 private:
  c10::SmallVector<nb::handle, 2> names_;
};

/// The compiled form of an adapter's `Ports`. It is never changed once it is in use, so a step can
/// hold it across calls to Python.
struct Ports {
  Ports(EnvSpecs& specs, nb::handle declared)
      : has_own_specs(!declared.attr("specs").is_none()),
        has_state(!specs.plan()->keys_of(Role::State).empty()),
        needs_resets(is_true(declared.attr("needs_resets"))),
        reads_infos(is_true(declared.attr("reads_infos"))),
        frame_skip(load<int64_t>(declared.attr("frame_skip"))),
        arguments(declared.attr("arguments")),
        direct_step(declared.attr("direct_step")),
        direct_reset(declared.attr("direct_reset")),
        outputs(specs, declared, has_own_specs) {
    if (frame_skip < 1) fail(ErrorKind::Value, "frame_skip must be at least 1, got ", frame_skip);
    for (const auto& [key, input] : nb::cast<nb::dict>(declared.attr("inputs")))
      inputs.emplace_back(specs, as_path(key), input);
  }

  bool has_own_specs, has_state, needs_resets, reads_infos;
  int64_t frame_skip;
  nb::object arguments;
  DottedMethod direct_step, direct_reset;
  Outputs outputs;
  std::vector<InputPort> inputs;
};

/// `pattern`, nested dicts and tuples, with each number replaced by that one of `values`.
nb::object filled(nb::handle pattern, c10::ArrayRef<nb::object> values) {
  if (PyLong_Check(pattern.ptr())) return values.at(load<size_t>(pattern));
  if (PyDict_Check(pattern.ptr())) {
    nb::dict items;
    for (const auto& [name, item] : nb::borrow<nb::dict>(pattern))
      items[name] = filled(item, values);
    return items;
  }
  nb::list items;
  for (const nb::handle item : pattern) items.append(filled(item, values));
  return nb::tuple(items);
}

/// Drives the simulator of an `Adapter`.
class PyAdapter final : public PyEnv<Env> {
 public:
  void connect(nb::handle declared) {
    std::optional<EnvSpecs> own_specs;
    if (const nb::object given = declared.attr("specs"); !given.is_none())
      own_specs.emplace(batch_size(), std::nullopt).set_all(*load<Ref<Composite>>(given));
    auto ports = std::make_shared<const Ports>(own_specs ? *own_specs : specs(), declared);
    specs().maskings.clear();
    for (const auto& [action, mask] : nb::cast<nb::dict>(declared.attr("masks")))
      specs().maskings.push_back({as_path(action), as_path(mask)});
    ports_ = std::move(ports);
    specs().bump_version();
  }

  /// Why the simulator steps in Python. It is empty if the steps are compiled.
  std::string step_obstacle() {
    const auto ports = current_ports();
    const std::string obstacle = route_.obstacle(hooks().self());
    return obstacle.empty() && has_info_readers(*ports) ? "it has an info reader" : obstacle;
  }

  TensorDict own_reset(const TensorDict& input, const ResetOptions& options) override {
    if (is_closed) hooks().self().attr("_reopen")();
    const auto ports = current_ports();
    const Tensor rows =
        input.defined() ? reset_rows(*specs().plan(), input, input.dim()) : Tensor();
    if (has_been_reset && rows.defined() && !any_set(rows))
      return specs().zeros({Role::Observation}, lead_of(input));
    return restart(*ports, rows, input, options.arguments, nullptr);
  }

  TensorDict own_step(const TensorDict& input) override {
    const auto ports = current_ports();
    const Tensor rows = ports->has_state ? Tensor() : stepped_rows(input);
    const TensorDict next = advance(*ports, input, rows, nullptr);
    return ports->needs_resets && rows.defined() ? with_idle_rows(next, input, rows) : next;
  }

  bool returns_fresh_tensors() const override { return is_untouched(); }

  void visit(Visitor visitor) const override {
    Env::visit(visitor);
    route_.visit(visitor);
    if (!ports_) return;
    for (const OutputPort& port : ports_->outputs.ports) port.visit(visitor);
  }
  void clear() override {
    const auto dropped = std::move(ports_);
    const StepRoute route = std::exchange(route_, {});
  }

  bool has_been_reset = false;
  int64_t compiled_steps = 0;
  /// In order, the rows that the latest step left out or, with `needs_resets`, ended. A reset
  /// removes its rows.
  std::vector<int64_t> finished_rows;

 private:
  class AdapterDynamics;

  bool has_dynamics() override {
    return ports_ && ports_->outputs.has_fixed_form && !has_info_readers(*ports_) &&
           !hooks().overrides_any();
  }
  std::unique_ptr<Dynamics> make_dynamics() override;

  // These two serve both containers and Dynamics. They return an undefined container if they could
  // write everything to `slots`. An undefined `rows` stands for all.
  TensorDict restart(const Ports& ports, const Tensor& rows, const TensorDict& input,
                     const Object& arguments, const Slot* slots) {
    const bool is_partial = has_been_reset && rows.defined() && !all_set(rows);
    const nb::object raw = call_reset(ports, is_partial ? rows : Tensor(), input, arguments);
    has_been_reset = true;
    const auto picks = is_partial ? leaf::read_all<uint8_t>(rows) : std::vector<uint8_t>();
    std::erase_if(finished_rows, [&](size_t row) { return row >= picks.size() || picks[row]; });
    const c10::DimVector lead = lead_of(input);
    const Reading reading =
        checks.allow_done_after_reset ? Reading::ResetWithFlags : Reading::Reset;
    Outcome outcome(ports.outputs, reading, lead, slots);
    outcome.read(raw);
    return outcome.is_in_slots() ? TensorDict()
                                 : finish(outcome, raw, lead, has_info_readers(ports));
  }

  TensorDict advance(const Ports& ports, const TensorDict& input, const Tensor& rows,
                     const Slot* slots) {
    if (!has_been_reset) take_masks(own_reset({}, {}));
    if (rows.defined() || !finished_rows.empty()) leave_out(ports, input, rows);
    if (ports.has_state) take_masks(input);
    const c10::DimVector lead = slots != nullptr ? c10::DimVector() : lead_of(input);
    const bool reads_infos = slots == nullptr && has_info_readers(ports);
    int64_t repeats = ports.frame_skip;
    // No result of this step may be left for the next one, even after an exception.
    const auto cleanup = c10::make_scope_exit([&] {
      if (const auto step = route_.pending()) step->abandon();
    });
    const auto simulate = [&] { return call_step(ports, input, lead, reads_infos, repeats--); };
    Outcome outcome(ports.outputs, Reading::Step, lead, slots);
    const nb::object raw =
        ports.frame_skip > 1 ? outcome.read_frames(ports.frame_skip, simulate) : simulate();
    if (ports.frame_skip == 1) outcome.read(raw);
    if (ports.needs_resets) {
      outcome.list_ended(c10::multiply_integers(batch_size()), finished_rows);
      std::ranges::sort(finished_rows);
      finished_rows.erase(std::ranges::unique(finished_rows).begin(), finished_rows.end());
    }
    return outcome.is_in_slots() ? TensorDict() : finish(outcome, raw, lead, reads_infos);
  }

  nb::object call_reset(const Ports& ports, const Tensor& rows, const TensorDict& input,
                        const Object& arguments) {
    static const Method method("_restart");
    const nb::object keywords = arguments ? nb::cast<nb::dict>(to_python(arguments)) : nb::object();
    if (ports.direct_reset.exists()) {
      const nb::object reset =
          ports.direct_reset.owner(hooks().self()).attr(ports.direct_reset.name());
      nb::object raw = own(PyObject_VectorcallDict(reset.ptr(), nullptr, 0, keywords.ptr()));
      if ((!PyTuple_Check(raw.ptr()) && !PyList_Check(raw.ptr())) || Py_SIZE(raw.ptr()) != 2)
        fail(ErrorKind::Runtime, "the simulator's reset() must return 2 values, as in Gymnasium");
      return raw;
    }
    const nb::object mask =
        rows.defined() ? to_python(leaf::clone(leaf::Router(), rows)) : nb::none();
    const nb::object given = to_python(input);
    const std::array positional{mask.ptr(), given.ptr()};
    const nb::object restart = hooks().self().attr(method.name());
    return own(PyObject_VectorcallDict(restart.ptr(), positional.data(), 2, keywords.ptr()));
  }

  nb::object take_result(MujocoStep& step) {
    ++compiled_steps;
    return step.take();
  }

  /// One step of the simulator, of at most `repeats` more on this input. A compiled step runs them
  /// all at the first call, unless a batch has run them already.
  nb::object call_step(const Ports& ports, const TensorDict& input, c10::IntArrayRef lead,
                       bool reads_infos, int64_t repeats) {
    static const Method method("_simulate");
    if (const auto step = route_.pending()) return take_result(*step);
    // The method's object, and then new inputs, since a simulator may keep or change them.
    c10::SmallVector<nb::object, 4> values(1);
    for (const InputPort& port : ports.inputs) values.push_back(port.write(input, lead));
    if (may_compile(ports) && !reads_infos) {
      if (const auto step = route_.begin(hooks().self(), values.back(), repeats)) {
        step->run_without_gil();
        return take_result(*step);
      }
    }
    if (!ports.arguments.is_none()) {
      const nb::object arguments =
          filled(ports.arguments, c10::ArrayRef<nb::object>(values).slice(1));
      values.resize(1);
      for (const nb::handle argument : arguments) values.push_back(nb::borrow(argument));
    }
    const bool is_direct = ports.direct_step.exists() && !reads_infos;
    values.front() =
        is_direct ? ports.direct_step.owner(hooks().self()) : nb::borrow(hooks().self());
    return own(PyObject_VectorcallMethod(
        (is_direct ? ports.direct_step.name() : method.name()).ptr(),
        reinterpret_cast<PyObject* const*>(values.data()), values.size(), nullptr));
  }

  bool may_compile(const Ports& ports) const {
    return !route_.is_absent() && ports.inputs.size() == 1 && ports.arguments.is_none();
  }

  TensorDict finish(Outcome& outcome, nb::handle raw, c10::IntArrayRef lead, bool reads_infos) {
    TensorDict data = outcome.container(
        raw, {.batch = to_shape(lead.empty() ? c10::IntArrayRef(batch_size()) : lead),
              .device = specs().device()});
    if (!reads_infos) return data;
    mark_touched();
    complete_done(*specs().plan(), lead, data);
    return as_container(hooks().self().attr("_read_infos")(raw, to_python(data)));
  }

  bool has_info_readers(const Ports& ports) const {
    static const Method readers("info_dict_reader");
    return ports.reads_infos && is_true(hooks().self().attr(readers.name()));
  }

  /// A simulator that keeps its state moves all rows, so only those that are over may be left out.
  void leave_out(const Ports& ports, const TensorDict& input, const Tensor& rows) {
    std::vector<int64_t> idle;
    std::vector<int64_t> refused;
    if (rows.defined()) {
      const auto is_stepped = leaf::read_all<uint8_t>(rows);
      const auto is_done = leaf::read_all<uint8_t>(done_rows(*specs().plan(), input));
      for (int64_t row = 0; row < std::ssize(is_stepped); ++row) {
        if (is_stepped[row]) continue;
        (is_done[row] || std::ranges::binary_search(finished_rows, row) ? idle : refused)
            .push_back(row);
      }
    }
    if (!refused.empty()) {
      fail(ErrorKind::Runtime, "step: the simulator of ", type_of(hooks().self()),
           " moves all its rows, so the rows ", c10::IntArrayRef(refused),
           " cannot be left out before they are done. A SerialEnv or a ParallelEnv can do that.");
    }
    std::ranges::set_difference(finished_rows, idle, std::back_inserter(refused));
    if (ports.needs_resets && !refused.empty()) {
      fail(ErrorKind::Runtime, "step: the rows ", c10::IntArrayRef(refused),
           " have finished. Reset them, as step_and_maybe_reset does, or leave them out with a "
           "\"_step\" mask.");
    }
    finished_rows = std::move(idle);
  }

  /// `next`, in which the rows that were left out keep the input's observations and flags.
  TensorDict with_idle_rows(const TensorDict& next, const TensorDict& input, const Tensor& rows) {
    const auto plan = specs().plan();
    complete_done(*plan, {}, next);
    std::vector<Path> keys;
    for (const Role role : {Role::Observation, Role::Done}) {
      std::ranges::copy_if(plan->keys_of(role), std::back_inserter(keys), [&](const Path& key) {
        // A transform may have given the input's entry another shape or dtype.
        const Value old = input.get(key);
        const Value fresh = next.get(key);
        return old.defined() && fresh.defined() && same_shape(old.shape(), fresh.shape()) &&
               old.is_tensor() == fresh.is_tensor() &&
               (!old.is_tensor() || old.tensor().scalar_type() == fresh.tensor().scalar_type());
      });
    }
    return blend_rows(rows, next, select(input, keys, IfMissing::Skip));
  }

  TensorDict on_rand_action(const TensorDict& input) override {
    // A simulator whose state is in its input may be stepped from any earlier state.
    if (input.defined() && ports_ && ports_->has_state) take_masks(input);
    return Env::on_rand_action(input);
  }

  void check_open() const {
    if (is_closed) fail(ErrorKind::Runtime, "the environment is closed");
  }

  /// The ports, with inputs that are checked against the specs as they are now.
  std::shared_ptr<const Ports> current_ports() {
    if (!ports_)
      fail(ErrorKind::Runtime, "the environment has no simulator: its __init__ has not run");
    check_open();
    if (ports_->has_own_specs) return ports_;
    if (const std::pair now(specs().plan()->epoch, specs().version()); now != specs_seen_) {
      auto ports = std::make_shared<Ports>(*ports_);
      for (InputPort& port : ports->inputs) port.update_spec(specs());
      ports->has_state = !specs().plan()->keys_of(Role::State).empty();
      ports_ = std::move(ports);
      specs_seen_ = now;
    }
    return ports_;
  }

  c10::DimVector lead_of(const TensorDict& input) {
    return input.defined() && batch_size().empty() ? pinned(input.batch_size()) : c10::DimVector();
  }

  std::shared_ptr<const Ports> ports_;
  StepRoute route_;
  /// The epoch and the version of the specs that the input ports have.
  std::pair<uint64_t, uint64_t> specs_seen_;
};

class PyAdapter::AdapterDynamics final : public Dynamics, public batch::SplitStep {
 public:
  explicit AdapterDynamics(PyAdapter& env)
      : Dynamics(env), adapter_(env), ports_(env.current_ports()) {
    std::ranges::transform(ports_->outputs.ports, std::back_inserter(traits_.outputs),
                           &OutputPort::key);
    traits_.reads_only_actions =
        !ports_->has_state && std::ranges::none_of(ports_->inputs, &InputPort::keeps_gradient);
    // One that can restore a state needs the input of a reset.
    traits_.can_reset = !is_true(env.hooks().self().attr("_supports_set_state"));
  }

  std::function<void()> sampler(const StepBuffer& input) override {
    std::function<void()> draw = Dynamics::sampler(input);
    if (!draw || !ports_->has_state) return draw;
    return [this, draw, data = input.data()] {
      adapter_.take_masks(data);
      draw();
    };
  }

  bool has_run_user_code() const override { return !was_compiled_; }

  std::shared_ptr<batch::StepJob> begin_step(const TensorDict& input) override {
    if (!adapter_.has_been_reset || !adapter_.may_compile(*ports_)) return nullptr;
    return adapter_.route_.begin(adapter_.hooks().self(), ports_->inputs.front().write(input, {}),
                                 ports_->frame_skip);
  }

 private:
  bool on_bind(std::vector<Slot> slots) override {
    slots_ = std::move(slots);
    return std::ranges::equal(ports_->outputs.ports, slots_, &OutputPort::fits);
  }
  TensorDict on_step(const TensorDict& input) override {
    adapter_.check_open();
    const int64_t before = adapter_.compiled_steps;
    TensorDict other = adapter_.advance(*ports_, input, {}, slots_.data());
    was_compiled_ = adapter_.compiled_steps > before;
    return other;
  }
  TensorDict on_reset(const Tensor& rows) override {
    adapter_.check_open();
    return adapter_.restart(*ports_, rows, {}, {}, slots_.data());
  }

  PyAdapter& adapter_;
  std::shared_ptr<const Ports> ports_;
  std::vector<Slot> slots_;
  bool was_compiled_ = false;
};

std::unique_ptr<Dynamics> PyAdapter::make_dynamics() {
  return std::make_unique<AdapterDynamics>(*this);
}

}  // namespace

void bind_adapter(nb::module_& module) {
  using Self = const Ref<PyAdapter>&;
  bind_mujoco_step(module);
  env_subtype<PyAdapter>(module, "AdapterBase",
                         "The compiled methods of the adapters of simulators.")
      .def(
          "_compile_ports", [](Self self, nb::handle ports) { self->connect(ports); }, "ports"_a)
      .def("_step_obstacle", [](Self self) { return self->step_obstacle(); })
      .property("_compiled_steps", "How many of the simulator's steps have been compiled ones.",
                [](Self self) { return self->compiled_steps; })
      .property(
          "_has_been_reset",
          "Whether the simulator can be stepped. Setting it clears `_finished_rows`.",
          [](Self self) { return self->has_been_reset; },
          [](Self self, bool value) {
            self->has_been_reset = value;
            self->finished_rows.clear();
          })
      .property(
          "_finished_rows", "The rows that need a reset. During a step, those that it leaves out.",
          [](Self self) {
            nb::list rows;
            for (const int64_t row : self->finished_rows) rows.append(row);
            return rows;
          },
          [](Self self, const c10::DimVector& rows) {
            self->finished_rows.assign(rows.begin(), rows.end());
            std::ranges::sort(self->finished_rows);
          });
}

}  // namespace tensorgrove::python
