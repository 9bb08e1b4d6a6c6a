#include <algorithm>
#include <array>
#include <cmath>

#include "nn/bind.h"
#include "nn/failures.h"
#include "runtime/errors.h"
#include "tensorgrove/leaf/route.h"
#include "tensorgrove/nn/dataflow.h"
#include "tensorgrove/nn/key_routing.h"

namespace tensorgrove::python {
namespace {

using Keys = std::optional<std::vector<Path>>;

/// The value in a dict; invalid if there is none, or no dict.
nb::object item(nb::handle dict, nb::handle name) {
  if (!dict.is_valid() || !PyDict_Check(dict.ptr())) return {};
  return find_in_dict(dict, name);
}

bool is_empty_dict(nb::handle object) {
  return object.is_valid() && PyDict_Check(object.ptr()) && PyDict_GET_SIZE(object.ptr()) == 0;
}

bool is_list(nb::handle object) { return object.is_valid() && PyList_Check(object.ptr()); }

bool is_text(nb::handle object, const char* text) {
  return PyUnicode_Check(object.ptr()) && PyUnicode_CompareWithASCIIString(object.ptr(), text) == 0;
}

template <class Number>
bool all_above(const Number* data, c10::IntArrayRef sizes, c10::IntArrayRef strides, double limit) {
  if (sizes.empty()) return *data > limit && std::isfinite(*data);
  for (int64_t i = 0; i < sizes.front(); ++i) {
    if (!all_above(data + i * strides.front(), sizes.slice(1), strides.slice(1), limit))
      return false;
  }
  return true;
}

/// Whether `object` is a tensor of finite numbers above `limit`, as read from its memory. False
/// also if that cannot be read, so the caller must then use operators.
bool is_surely_above(nb::handle object, double limit) {
  // Beyond this many, ATen's vectorised search is faster than our loop.
  constexpr int64_t kMostElements = 2048;
  if (!direct_route() || !is_tensor(object)) return false;
  const Tensor& tensor = as_tensor(object);
  const leaf::Router router;
  if (router.hosted(tensor) || !router.readable(tensor)) return false;
  const bool is_single = tensor.scalar_type() == at::kFloat;
  if (tensor.numel() == 0 || (!is_single && tensor.scalar_type() != at::kDouble)) return false;
  if (tensor.numel() > kMostElements) {
    const auto [least, most] = tensor.detach().aminmax();
    return least.item<double>() > limit && std::isfinite(most.item<double>());
  }
  if (is_single)
    return all_above(tensor.const_data_ptr<float>(), tensor.sizes(), tensor.strides(), limit);
  return all_above(tensor.const_data_ptr<double>(), tensor.sizes(), tensor.strides(), limit);
}

/// The attributes that Python code reads, which the fast paths read in its place.
struct Names {
  std::array<nb::handle, 4> hooks{interned("_forward_hooks"), interned("_forward_pre_hooks"),
                                  interned("_backward_hooks"), interned("_backward_pre_hooks")};
  nb::handle aggregates = interned("_aggregates");
  nb::handle by_thread = interned("by_thread");
  nb::handle children = interned("_modules");
  nb::handle compiled_call = interned("_compiled_call_impl");
  nb::handle default_interaction_type = interned("default_interaction_type");
  nb::handle dist_keys = interned("dist_keys");
  nb::handle distribution_class = interned("distribution_class");
  nb::handle distribution_kwargs = interned("distribution_kwargs");
  nb::handle draws = interned("n_empirical_estimate");
  nb::handle forward = interned("forward");
  nb::handle generator = interned("_generator");
  nb::handle get_kwargs = interned("_get_kwargs");
  nb::handle in_keys = interned("_in_keys");
  nb::handle inplace = interned("inplace");
  nb::handle keywords = interned("_keywords");
  nb::handle log_prob_keys = interned("_log_prob_keys");
  nb::handle method = interned("method");
  nb::handle method_kwargs = interned("method_kwargs");
  nb::handle module = interned("module");
  nb::handle num_samples = interned("num_samples");
  nb::handle out_keys = interned("_out_keys");
  nb::handle partial_tolerant = interned("partial_tolerant");
  nb::handle requires_sample = interned("_requires_sample");
  nb::handle return_composite = interned("return_composite");
  nb::handle return_log_prob = interned("return_log_prob");
  nb::handle selected_keys = interned("_selected_keys");
  nb::handle shared = interned("shared");
  nb::handle validate_args = interned("validate_args");
  nb::handle write_outputs = interned("_write_outputs");
};

bool is_unset(nb::handle state, nb::handle name) {
  const nb::object value = item(state, name);
  return !value.is_valid() || value.is_none();
}

/// Class attributes by name, whose work a fast path does. It applies only if none is overridden.
using Members = std::vector<std::pair<nb::object, nb::object>>;

Members as_members(nb::handle by_name) {
  Members members;
  for (const auto [name, member] : nb::cast<nb::dict>(by_name))
    members.emplace_back(nb::borrow(name), nb::borrow(member));
  return members;
}

/// The fast paths for modules with no hooks, overrides or rare options. Each does what the class's
/// `forward` does, with no Python of ours around the user's functions.
///
/// Nothing is cached for a module, so a change to one takes effect at its next call.
class PlainModules {
 public:
  /// `members` are those of TensorDictModule. `global_hooks` are the dicts in which torch keeps
  /// the hooks on all modules.
  PlainModules(nb::handle members, const nb::list& global_hooks) : function_(as_members(members)) {
    for (const nb::handle hooks : global_hooks) global_hooks_.push_back(nb::borrow(hooks));
  }

  void add_layers(nb::handle members) { layer_ = as_members(members); }

  void add_sequence(nb::handle members) { sequence_ = as_members(members); }

  void add_probabilistic_module(nb::handle members, nb::handle take, nb::handle lower_limits,
                                nb::handle interaction, nb::handle aggregation) {
    sampler_ = as_members(members);
    take_ = nb::borrow(take);
    lower_limits_ = nb::borrow(lower_limits);
    interaction_ = nb::borrow(interaction);
    aggregation_ = nb::borrow(aggregation);
  }

  void add_probabilistic_sequence(nb::handle members) {
    if (sampler_.empty()) fail(ErrorKind::Runtime, "call add_probabilistic_module first");
    probabilistic_sequence_ = as_members(members);
  }

  Any routing_of(nb::handle module) const {
    const std::optional<Routing> routing = routing_in(state_of(module, function_));
    if (!routing) return {nb::none()};
    return {nb::make_tuple(routing->function, routing->in_keys, routing->out_keys)};
  }

  bool run(nb::handle module, nb::handle input) const {
    // Some containers, such as TensorDictParams, override how results are stored.
    if (!has_plain_writes(input.type())) return false;
    if (const nb::object state = state_of(module, function_); state.is_valid())
      return run_function(state, input);
    const nb::object state = state_of(module, sampler_);
    return state.is_valid() && run_sampler(module, state, input);
  }

  Any call(nb::handle module, nb::handle input) const {
    if (run(module, input)) return {nb::borrow(input)};
    nb::object result = is_container(input) ? run_sequence(module, input) : nb::object();
    return {result.is_valid() ? std::move(result) : nb::not_implemented()};
  }

 private:
  struct Routing {
    nb::object function;
    nb::object in_keys;
    nb::object out_keys;
  };

  /// The module's `__dict__`; invalid if it has hooks or overrides one of `members`.
  nb::object state_of(nb::handle module, const Members& members) const {
    const auto is_inherited = [&](const auto& member) {
      return nb::getattr(module.type(), member.first, nb::none()).is(member.second);
    };
    if (members.empty() || !std::ranges::all_of(members, is_inherited)) return {};
    nb::object state = own(PyObject_GenericGetDict(module.ptr(), nullptr));
    const auto is_absent = [&](const auto& member) { return is_unset(state, member.first); };
    const auto is_empty = [&](nb::handle name) { return is_empty_dict(item(state, name)); };
    const bool is_plain = std::ranges::all_of(members, is_absent) &&
                          is_unset(state, names_.compiled_call) &&
                          std::ranges::all_of(names_.hooks, is_empty) &&
                          std::ranges::all_of(global_hooks_, is_empty_dict);
    return is_plain ? state : nb::object();
  }

  bool has_plain_writes(nb::handle type) const {
    return nb::getattr(type, names_.write_outputs, nb::none())
        .is(nb::getattr(container_type.handle(), names_.write_outputs));
  }

  bool is_shared_by_all_threads(nb::handle setting) const {
    return is_empty_dict(nb::getattr(setting, names_.by_thread));
  }

  nb::object value_of(nb::handle setting) const {
    return is_shared_by_all_threads(setting) ? nb::getattr(setting, names_.shared)
                                             : setting.attr("get")();
  }

  // TensorDictModule

  std::optional<Routing> routing_in(nb::handle state) const {
    if (!item(state, names_.inplace).is(Py_True) || !is_unset(state, names_.method) ||
        !is_unset(state, names_.keywords) || !is_empty_dict(item(state, names_.method_kwargs)) ||
        !is_empty_dict(item(state, names_.get_kwargs)))
      return {};
    nb::object function = item(state, names_.module);
    if (!function.is_valid()) function = item(item(state, names_.children), names_.module);
    nb::object in_keys = item(state, names_.in_keys);
    nb::object out_keys = item(state, names_.out_keys);
    if (!function.is_valid() || !is_list(in_keys) || !is_list(out_keys)) return {};
    return Routing{std::move(function), std::move(in_keys), std::move(out_keys)};
  }

  using Arguments = c10::SmallVector<nb::object, 4>;

  /// The entries at `keys`, unless one is missing.
  static std::optional<Arguments> inputs_of(const TensorDict& td, nb::handle keys) {
    Arguments args;
    for (const Value& value : nn::read_inputs(td, paths_in(nb::borrow<nb::list>(keys)))) {
      if (!value.defined()) return {};
      args.push_back(unwrapped(value));
    }
    return args;
  }

  /// The `forward` of a torch module, if calling the module would only pass on to that. A tracer
  /// or a profiler must see the whole call.
  nb::object callee_of(nb::handle function) const {
    const bool is_plain = state_of(function, layer_).is_valid() && leaf::Router().can_allocate() &&
                          PyThreadState_Get()->c_profilefunc == nullptr;
    return is_plain ? nb::getattr(function, names_.forward) : nb::borrow(function);
  }

  bool run_function(nb::handle state, nb::handle input) const {
    const std::optional<Routing> routing = routing_in(state);
    if (!routing) return false;
    const TensorDict td = as_container(input);
    const std::optional<Arguments> args = inputs_of(td, routing->in_keys);
    if (!args) return false;
    const auto out_keys = paths_in(nb::borrow<nb::list>(routing->out_keys));
    const nb::object result = call_module(routing->function, routing->in_keys, routing->out_keys,
                                          *args, callee_of(routing->function));
    nn::write_outputs(td, out_keys, as_outputs(out_keys, result));
    return true;
  }

  // ProbabilisticTensorDictModule

  static nb::object only_item(nb::handle list) {
    return is_list(list) && nb::len(list) == 1 ? nb::object(list[0]) : nb::object();
  }

  /// Whether `write_outputs` stores at this key as `update` does. It would discard "_".
  static bool is_top_level(nb::handle key) {
    return PyUnicode_Check(key.ptr()) && !is_text(key, "_");
  }

  /// The keyword arguments of the distribution; invalid if one is missing or given twice.
  nb::object arguments_of(nb::handle state, nb::handle input) const {
    const nb::object in_keys = item(state, names_.in_keys);
    const nb::object keywords = item(state, names_.dist_keys);
    const nb::object extra = item(state, names_.distribution_kwargs);
    if (!is_list(in_keys) || !is_list(keywords) || !extra.is_valid() ||
        !PyDict_CheckExact(extra.ptr()))
      return {};
    const std::optional<Arguments> inputs = inputs_of(as_container(input), in_keys);
    if (!inputs || inputs->size() != nb::len(keywords)) return {};
    nb::dict arguments;
    for (size_t i = 0; i < inputs->size(); ++i) {
      nb::object keyword = keywords[i];
      if (PyTuple_Check(keyword.ptr()) && nb::len(keyword) > 0)
        keyword = nb::object(keyword[nb::len(keyword) - 1]);
      if (!PyUnicode_Check(keyword.ptr())) return {};
      arguments[keyword] = (*inputs)[i];
    }
    arguments.update(extra);
    if (arguments.size() != inputs->size() + nb::len(extra)) return {};
    return arguments;
  }

  /// Whether torch's checks of these parameters, and of the value taken, are certain to pass.
  /// They cost more than sampling does.
  bool needs_no_checks(nb::handle make, nb::handle arguments, nb::handle interaction) const {
    // A mean may lie outside the support.
    if (!is_text(interaction, "random") && !is_text(interaction, "deterministic")) return false;
    // Other callables may have no hash.
    if (!PyType_CheckExact(make.ptr())) return false;
    const nb::object limits = item(lower_limits_, make);
    for (const auto [keyword, value] : nb::borrow<nb::dict>(arguments)) {
      const nb::object limit = item(limits, keyword);
      if (!limit.is_valid() || !is_surely_above(value, nb::cast<double>(limit))) return false;
    }
    return limits.is_valid();
  }

  bool run_sampler(nb::handle module, nb::handle state, nb::handle input) const {
    const nb::object make = item(state, names_.distribution_class);
    const nb::object out_key = only_item(item(state, names_.out_keys));
    const nb::object log_prob_key = only_item(item(state, names_.log_prob_keys));
    if (!make.is_valid() || !out_key.is_valid() || !log_prob_key.is_valid() ||
        !item(state, names_.generator).is(Py_None) ||
        !item(state, names_.num_samples).is(Py_None) ||
        !item(state, names_.aggregates).is(Py_False) || !value_of(aggregation_).is(Py_False))
      return false;
    const nb::object arguments = arguments_of(state, input);
    if (!arguments.is_valid()) return false;
    nb::object interaction = value_of(interaction_);
    if (interaction.is_none()) interaction = nb::getattr(module, names_.default_interaction_type);
    if (needs_no_checks(make, arguments, interaction)) arguments[names_.validate_args] = false;

    const nb::object with_log_prob = nb::getattr(module, names_.return_log_prob);
    const nb::object dist = explaining_failure(
        [&] { return own(PyObject_VectorcallDict(make.ptr(), nullptr, 0, arguments.ptr())); },
        [&](nb::handle failures, nb::handle error) {
          failures.attr("explain_distribution")(error, module);
        });
    const nb::object taken =
        take_(dist, interaction, nb::getattr(module, names_.draws), with_log_prob);
    const nb::object sample = taken[0];
    const nb::object log_prob = taken[1];
    const bool is_simple = is_tensor(sample) && is_top_level(out_key);
    if (is_simple && with_log_prob.is(Py_False)) {
      nn::write_outputs(as_container(input), {load<Path>(out_key)}, {as_value(sample)});
    } else if (is_simple && is_tensor(log_prob) && is_top_level(log_prob_key)) {
      nn::write_outputs(as_container(input), {load<Path>(out_key), load<Path>(log_prob_key)},
                        {as_value(sample), as_value(log_prob)});
    } else {
      module.attr("_store")(sample, log_prob, input, with_log_prob);
    }
    return true;
  }

  // TensorDictSequential and ProbabilisticTensorDictSequential

  /// What the sequence returns; invalid, with nothing done, if it is not plain.
  nb::object run_sequence(nb::handle module, nb::handle input) const {
    nb::object state = state_of(module, sequence_);
    const bool is_probabilistic = !state.is_valid();
    if (is_probabilistic) state = state_of(module, probabilistic_sequence_);
    const nb::object holder = item(item(state, names_.children), names_.module);
    if (!holder.is_valid() || !item(state, names_.inplace).is(Py_None) ||
        !item(state, names_.partial_tolerant).is(Py_False) ||
        !is_unset(state, names_.selected_keys) ||
        (is_probabilistic && !item(state, names_.requires_sample).is(Py_True)))
      return {};
    const nb::object steps = own(PyMapping_Items(nb::getattr(holder, names_.children).ptr()));
    const size_t count = nb::len(steps);
    if (!is_probabilistic || item(state, names_.return_composite).is(Py_True) ||
        !value_of(interaction_).is_none())
      return run_steps(module, steps, 0, count, input);

    // With no interaction type set, the earlier modules see the last one's default.
    if (count == 0 || !is_shared_by_all_threads(interaction_)) return {};
    const nb::object last = nb::object(steps[count - 1])[1];
    const nb::object interaction = nb::getattr(last, names_.default_interaction_type, nb::none());
    // Python turns a name into the member of the enum, which is a subclass of str.
    if (!PyUnicode_Check(interaction.ptr()) || PyUnicode_CheckExact(interaction.ptr())) return {};
    nb::object td;
    nb::setattr(interaction_, names_.shared, interaction);
    try {
      td = run_steps(module, steps, 0, count - 1, input);
    } catch (const std::exception&) {
      nb::setattr(interaction_, names_.shared, nb::none());
      throw;
    }
    nb::setattr(interaction_, names_.shared, nb::none());
    return run_steps(module, steps, count - 1, count, td);
  }

  /// Runs the pairs of a name and a module from `begin` to `end` of `steps`.
  nb::object run_steps(nb::handle sequence, nb::handle steps, size_t begin, size_t end,
                       nb::handle input) const {
    nb::object td = nb::borrow(input);
    for (size_t i = begin; i < end; ++i) {
      const nb::object step = steps[i];
      const nb::object module = step[1];
      try {
        // A nested sequence is called through Python, which limits the depth.
        if (!run(module, td)) td = module(td);
      } catch (const std::exception&) {
        raise_current();
        const nb::python_error error;
        if (error.matches(PyExc_Exception)) sequence.attr("_add_note")(error.value(), step[0]);
        throw nb::python_error(error);
      }
    }
    return td;
  }

  Names names_;
  std::vector<nb::object> global_hooks_;
  Members function_;
  Members layer_;
  Members sampler_;
  Members sequence_;
  Members probabilistic_sequence_;
  nb::object take_;
  nb::object lower_limits_;
  nb::object interaction_;
  nb::object aggregation_;
};

/// From (in_keys, out_keys) for a module, or from a list of the steps of a sequence.
nn::Dataflow as_dataflow(nb::handle object) {
  if (!nb::isinstance<nb::list>(object))
    return {.in_keys = load<std::vector<Path>>(object[0]),
            .out_keys = load<std::vector<Path>>(object[1])};
  std::vector<nn::Dataflow> steps;
  for (const nb::handle step : object) steps.push_back(as_dataflow(step));
  return nn::chain(std::move(steps));
}

/// A nested dict whose keys are the positions of the kept steps.
nb::dict positions_in(const nn::Dataflow& sequence) {
  nb::dict positions;
  for (const nn::Dataflow& step : sequence.steps)
    positions[nb::int_(step.position)] = positions_in(step);
  return positions;
}

}  // namespace

std::vector<Value> as_outputs(c10::ArrayRef<Path> out_keys, nb::handle result) {
  std::vector<Value> outputs;
  if (PyTuple_Check(result.ptr())) {
    for (const nb::handle item : nb::borrow<nb::tuple>(result)) {
      // A nested tuple, such as the state of an LSTM, becomes a container and is not stacked.
      outputs.push_back(PyTuple_Check(item.ptr())
                            ? as_value(registered_class("TensorDict").attr("from_any")(item))
                            : as_value(item));
    }
  } else if (!out_keys.empty() || !result.is_none()) {
    outputs.push_back(as_value(result));
    const TensorDict named = outputs.front().node();
    if (outputs.front().is_nested() &&
        std::ranges::all_of(out_keys, [&](const Path& key) { return named.contains(key); })) {
      outputs.clear();
      for (const Path& key : out_keys) outputs.push_back(named.at(key));
    }
  }
  return outputs;
}

void bind_nn(nb::module_& module) {
  container_type
      .def(
          "_read_inputs",
          [](const TensorDict& self, const std::vector<Path>& keys) {
            nb::list inputs;
            for (const Value& value : nn::read_inputs(self, keys)) inputs.append(unwrapped(value));
            return Any{std::move(inputs)};
          },
          "keys"_a)
      .def(
          "_write_outputs",
          [](const TensorDict& self, const std::vector<Path>& keys, nb::handle result) {
            nn::write_outputs(self, keys, as_outputs(keys, result));
          },
          "keys"_a, "result"_a.none());

  nb::class_<PlainModules>(module, "PlainModules")
      .def(
          "__init__",
          [](PlainModules* self, nb::handle members, nb::handle global_hooks) {
            new (self) PlainModules(members, nb::cast<nb::list>(global_hooks));
          },
          "members"_a, "global_hooks"_a)
      .def("add_layers", &PlainModules::add_layers, "members"_a)
      .def("add_sequence", &PlainModules::add_sequence, "members"_a)
      .def("add_probabilistic_module", &PlainModules::add_probabilistic_module, "members"_a,
           "take"_a, "lower_limits"_a, "interaction"_a, "aggregation"_a)
      .def("add_probabilistic_sequence", &PlainModules::add_probabilistic_sequence, "members"_a)
      .def("routing_of", &PlainModules::routing_of, "module"_a,
           "(function, in_keys, out_keys), or None if calling the module does more than that.")
      .def("run", &PlainModules::run, "module"_a, "td"_a.none(),
           "Runs a module that is no sequence in place, if it is plain and has its inputs. Says "
           "whether it did.")
      .def("call", &PlainModules::call, "module"_a, "td"_a.none(),
           "What `module(td)` returns, or NotImplemented if the module is not plain.");
  module.def("is_surely_above", &is_surely_above, "tensor"_a, "limit"_a,
             "True if all values are finite and above `limit`. False if not, or if unknown.");
  module.def(
      "chain_keys",
      [](nb::handle steps) {
        const nn::Dataflow sequence = as_dataflow(steps);
        return Any{nb::make_tuple(sequence.in_keys, sequence.out_keys)};
      },
      "steps"_a);
  module.def(
      "select_steps",
      [](nb::handle steps, const Keys& in_keys, const Keys& out_keys) {
        return Any{positions_in(nn::select_subsequence(
            as_dataflow(steps), {.in_keys = in_keys, .out_keys = out_keys}))};
      },
      "steps"_a, "in_keys"_a.none(), "out_keys"_a.none());
}

}  // namespace tensorgrove::python
