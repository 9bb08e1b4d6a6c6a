#include "envs/adapters/ports.h"
#include "envs/bind.h"
#include "envs/python_env.h"
#include "tensorgrove/env/done.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

/// All that an engine knows of its simulator. Immutable, so a step can hold it across Python calls.
struct Wiring {
  std::vector<OutputWire> outputs;
  std::vector<InputWire> inputs;
  Levels levels;
  /// The groups whose agents differ in keys or shapes, in any role, with the number of agents.
  std::vector<std::pair<Path, int64_t>> lazy_groups;
  int64_t frame_skip = 1;
  bool copies = true;
};

std::vector<std::pair<Path, int64_t>> find_lazy_groups(const EnvSpecs& specs) {
  const size_t rank = specs.batch_size().size();
  std::vector<std::pair<Path, int64_t>> groups;
  for (const Role role : kRoles) {
    for (const auto& [key, spec] : specs.full(role)->items()) {
      const Composite* group = as_composite(spec);
      if (group == nullptr || group->ragged_dim() != static_cast<int64_t>(rank)) continue;
      const std::pair entry(key, group->shape()[rank]);
      if (std::ranges::count(groups, entry) == 0) groups.push_back(entry);
    }
  }
  return groups;
}

/// Drives the simulator of an `Adapter`.
class PyAdapter final : public PyEnv<Env> {
 public:
  void wire(const nb::dict& outputs, const nb::dict& inputs, const nb::dict& masks,
            int64_t frame_skip, bool copies) {
    if (frame_skip < 1) fail(ErrorKind::Value, "frame_skip must be at least 1, got ", frame_skip);
    specs().complete();
    Wiring wiring{.levels = specs().levels(),
                  .lazy_groups = find_lazy_groups(specs()),
                  .frame_skip = frame_skip,
                  .copies = copies};
    for (const auto& [key, output] : outputs)
      wiring.outputs.emplace_back(specs(), as_path(key), output, copies);
    for (const auto& [key, input] : inputs)
      wiring.inputs.emplace_back(specs(), as_path(key), input);
    specs().maskings.clear();
    for (const auto& [action, mask] : masks)
      specs().maskings.push_back({as_path(action), as_path(mask)});
    wiring_ = std::make_shared<const Wiring>(std::move(wiring));
  }

  TensorDict own_reset(const TensorDict& input, const ResetOptions& options) override {
    const auto wiring = wired();
    const Tensor rows = reset_rows(*specs().plan(), input, input.defined() ? input.dim() : 0);
    nb::dict arguments;
    if (options.arguments) arguments.update(to_python(options.arguments));
    const bool is_partial = rows.defined() && !all_set(rows) && has_been_reset;
    const nb::object raw = hooks().self().attr("_restart")(
        is_partial ? to_python(leaf::clone(leaf::Router(), rows)) : nb::none(), to_python(input),
        **arguments);
    has_been_reset = true;
    left_out = is_partial && left_out.defined() ? left_out.logical_and(rows.cpu().logical_not())
                                                : Tensor();
    return read(*wiring, raw, lead_of(input), [&](const OutputWire& wire) {
      return wire.role() != Role::Reward &&
             (wire.role() != Role::Done || checks.allow_done_after_reset);
    });
  }

  TensorDict own_step(const TensorDict& input) override {
    const auto wiring = wired();
    if (!has_been_reset) take_masks(own_reset({}, {}));
    leave_out(input);
    take_masks_of_state(input);
    const c10::DimVector lead = lead_of(input);
    TensorDict totals;
    for (int64_t frame = 1;; ++frame) {
      const nb::object raw = simulate(*wiring, forms_of(*wiring), input, lead);
      if (wiring->frame_skip == 1)
        return read(*wiring, raw, lead, [](const OutputWire&) { return true; });
      const auto counts = [](const OutputWire& wire) {
        return wire.is_summed() || wire.role() == Role::Done;
      };
      const TensorDict latest = read(*wiring, raw, lead, counts);
      for (const OutputWire& wire : wiring->outputs) {
        if (totals.defined() && wire.is_summed())
          set(latest, wire.key(), totals.tensor(wire.key()).add(latest.tensor(wire.key())));
      }
      totals = latest;
      // Observations, which may need rendering, are read for the last frame only.
      if (frame == wiring->frame_skip || any_done(*specs().plan(), totals))
        return update(read(*wiring, raw, lead, std::not_fn(counts)), totals);
    }
  }

  std::vector<Path> overwritten_keys() {
    const auto wiring = wired();
    // Arrays that are shared are cheaper to record than to copy into a frame.
    if (wiring->frame_skip > 1 || !wiring->copies || !wiring->lazy_groups.empty() ||
        !std::ranges::all_of(wiring->outputs, &OutputWire::has_fixed_form) ||
        hooks().overrides_any())
      return {};
    std::vector<Path> keys;
    std::ranges::transform(wiring->outputs, std::back_inserter(keys), &OutputWire::key);
    return keys;
  }

  // A simulator's step can fill the processor's caches, and each line of code that runs between
  // two of them is then fetched again. So all that can be is looked up once.
  std::function<bool()> step_over(TensorDict transition, std::vector<Tensor> places) {
    return [this, transition, places = std::move(places), wiring = wired(),
            next = transition.child(step_keys().next), forms = forms_of(*wired()),
            is_masked = !specs().maskings.empty(), has_state = has_state()] {
      check_open();
      if (is_masked && has_state) take_masks(transition);
      const nb::object raw = simulate(*wiring, forms, transition, {});
      bool is_intact = true;
      for (size_t at = 0; at < places.size(); ++at) {
        const OutputWire& wire = wiring->outputs[at];
        if (const Tensor other = wire.read_over(raw, places[at]); other.defined()) {
          set(next, wire.key(), other);
          is_intact = false;
        }
      }
      if (is_masked) take_masks(next);
      return is_intact;
    };
  }

  bool returns_fresh_tensors() const override { return is_untouched(); }

  void visit(Visitor visitor) const override {
    Env::visit(visitor);
    if (!wiring_) return;
    for (const OutputWire& wire : wiring_->outputs) wire.visit(visitor);
  }
  void clear() override { const auto dropped = std::move(wiring_); }

  bool has_been_reset = false;
  /// The rows that the latest step left out, and that have not been reset since. May be undefined.
  Tensor left_out;

 private:
  /// A simulator that keeps its state moves all rows, so only those that are over may be left out.
  void leave_out(const TensorDict& input) {
    const Tensor rows = stepped_rows(input);
    if (!rows.defined() || has_state()) return left_out.reset();
    const Tensor idle = rows.cpu().logical_not();
    Tensor is_over = done_rows(*specs().plan(), input).cpu();
    if (left_out.defined()) is_over = is_over.logical_or(left_out);
    if (any_set(idle.logical_and(is_over.logical_not()))) {
      fail(ErrorKind::Runtime, "step: the simulator of ", type_of(hooks().self()),
           " moves all its rows, so none can be left out before it is done. A SerialEnv or a "
           "ParallelEnv can do that.");
    }
    left_out = idle;
  }

  TensorDict on_rand_action(const TensorDict& input) override {
    take_masks_of_state(input);
    return Env::on_rand_action(input);
  }

  /// A simulator whose state is in its input may be stepped from any earlier one.
  void take_masks_of_state(const TensorDict& input) {
    if (input.defined() && has_state()) take_masks(input);
  }

  bool has_state() { return !specs().plan()->keys_of(Role::State).empty(); }

  void check_open() const {
    if (is_closed) fail(ErrorKind::Runtime, "the environment is closed");
  }

  std::shared_ptr<const Wiring> wired() const {
    if (!wiring_)
      fail(ErrorKind::Runtime, "the environment has no simulator: its __init__ has not run");
    check_open();
    return wiring_;
  }

  c10::SmallVector<InputForm, 4> forms_of(const Wiring& wiring) {
    c10::SmallVector<InputForm, 4> forms;
    for (const InputWire& wire : wiring.inputs) forms.push_back(wire.form_in(specs()));
    return forms;
  }

  nb::object simulate(const Wiring& wiring, c10::ArrayRef<InputForm> forms, const TensorDict& input,
                      c10::IntArrayRef lead) {
    static const Method method("_simulate");
    // Made anew for each call: a simulator may keep its action, or change it in place.
    c10::SmallVector<nb::object, 4> arguments;
    for (size_t at = 0; at < forms.size(); ++at)
      arguments.push_back(wiring.inputs[at].write(forms[at], input, lead));
    return call_with(hooks().self().attr(method.name()), arguments);
  }

  c10::DimVector lead_of(const TensorDict& input) {
    return input.defined() && batch_size().empty() ? pinned(input.batch_size()) : c10::DimVector();
  }

  TensorDict read(const Wiring& wiring, nb::handle raw, c10::IntArrayRef lead,
                  c10::function_ref<bool(const OutputWire&)> is_wanted) {
    const Shape batch = concat(to_shape(lead), to_shape(batch_size()));
    std::vector<std::vector<TensorDict>> lazy;
    for (const auto& group : wiring.lazy_groups) {
      lazy.emplace_back(group.second);
      std::ranges::generate(lazy.back(), [&] { return make_node({.batch = batch}); });
    }
    c10::SmallVector<Item, 16> entries;
    for (const OutputWire& wire : wiring.outputs) {
      if (!is_wanted(wire)) continue;
      const auto group = std::ranges::find(wiring.lazy_groups, Path(wire.key().front()),
                                           &std::pair<Path, int64_t>::first);
      if (group == wiring.lazy_groups.end()) {
        entries.push_back({.path = wire.key(), .value = wire.read(raw, lead)});
        continue;
      }
      const std::vector<TensorDict>& members = lazy[group - wiring.lazy_groups.begin()];
      if (wire.agents() != members.size())
        fail(ErrorKind::Value, "the entry ", wire.key(),
             " needs a route for each agent, since they differ");
      for (size_t agent = 0; agent < members.size(); ++agent) {
        if (const Value part = wire.read_agent(raw, lead, agent); part.defined())
          set(members[agent], Path(PathRef(wire.key()).slice(1)), part);
      }
    }
    const std::optional<at::Device> device = specs().device();
    TensorDict data = make_tensordict(entries, {.batch = batch, .device = device});
    shape_levels(data, wiring.levels, to_shape(lead));
    for (size_t at = 0; at < lazy.size(); ++at)
      set(data, wiring.lazy_groups[at].first, lazy_stack(std::move(lazy[at]), std::ssize(batch)));
    return data;
  }

  std::shared_ptr<const Wiring> wiring_;
};

}  // namespace

void bind_adapter(nb::module_& module) {
  using Self = const Ref<PyAdapter>&;
  env_subtype<PyAdapter>(module, "AdapterBase",
                         "The compiled methods of the adapters of simulators.")
      .def(
          "_wire",
          [](Self self, const nb::dict& outputs, const nb::dict& inputs, const nb::dict& masks,
             int64_t frame_skip,
             bool copies) { self->wire(outputs, inputs, masks, frame_skip, copies); },
          "outputs"_a, "inputs"_a, "masks"_a, "frame_skip"_a, "copies"_a)
      .property("_left_out", "The rows that the current step leaves out, or None.",
                [](Self self) {
                  return Any{self->left_out.defined() ? to_python(self->left_out) : nb::none()};
                })
      .property(
          "_has_been_reset", "Whether the simulator can be stepped.",
          [](Self self) { return self->has_been_reset; },
          [](Self self, bool value) { self->has_been_reset = value; });
}

}  // namespace tensorgrove::python
