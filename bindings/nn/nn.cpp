#include <algorithm>
#include <array>

#include "nn/bind.h"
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

/// The fast path for a TensorDictModule with no hooks or overrides: it reads the in_keys, calls the
/// function and writes the out_keys, with no Python in between.
///
/// Nothing is cached for a module, so a change to one takes effect at its next call.
class PlainModules {
 public:
  /// `members` are the class attributes that a subclass must not have overridden, by name.
  /// `global_hooks` are the dicts in which torch keeps the hooks on all modules.
  PlainModules(const nb::dict& members, const nb::list& global_hooks) {
    for (const auto [name, member] : members)
      members_.emplace_back(nb::borrow(name), nb::borrow(member));
    for (const nb::handle hooks : global_hooks) global_hooks_.push_back(nb::borrow(hooks));
  }

  Any routing_of(nb::handle module) const {
    const std::optional<Routing> routing = find(module);
    if (!routing) return {nb::none()};
    return {nb::make_tuple(routing->function, routing->in_keys, routing->out_keys)};
  }

  bool run(nb::handle module, nb::handle input) const {
    const std::optional<Routing> routing = find(module);
    // Some containers, such as TensorDictParams, override how results are stored.
    if (!routing || !has_plain_writes(input.type())) return false;
    const TensorDict td = as_container(input);
    c10::SmallVector<nb::object, 4> args;
    for (const Value& value :
         nn::read_inputs(td, paths_in(nb::borrow<nb::list>(routing->in_keys)))) {
      if (!value.defined()) return false;
      args.push_back(unwrapped(value));
    }
    const auto out_keys = paths_in(nb::borrow<nb::list>(routing->out_keys));
    nn::write_outputs(td, out_keys, as_outputs(out_keys, call_with(routing->function, args)));
    return true;
  }

 private:
  struct Routing {
    nb::object function;
    nb::object in_keys;
    nb::object out_keys;
  };

  bool has_plain_class(nb::handle module) const {
    return std::ranges::all_of(members_, [&](const auto& member) {
      return nb::getattr(module.type(), member.first, nb::none()).is(member.second);
    });
  }

  bool has_plain_writes(nb::handle type) const {
    return nb::getattr(type, write_name_, nb::none())
        .is(nb::getattr(container_type.handle(), write_name_));
  }

  bool has_plain_state(nb::handle state) const {
    const auto is_empty = [&](nb::handle name) { return is_empty_dict(item(state, name)); };
    const auto is_unset = [&](nb::handle name) {
      const nb::object value = item(state, name);
      return !value.is_valid() || value.is_none();
    };
    return item(state, inplace_).is(Py_True) && std::ranges::all_of(empty_, is_empty) &&
           std::ranges::all_of(unset_, is_unset);
  }

  std::optional<Routing> find(nb::handle module) const {
    if (!has_plain_class(module) || !std::ranges::all_of(global_hooks_, is_empty_dict)) return {};
    const nb::object state = own(PyObject_GenericGetDict(module.ptr(), nullptr));
    if (!has_plain_state(state)) return {};
    nb::object function = item(state, module_);
    if (!function.is_valid()) function = item(item(state, children_), module_);
    nb::object in_keys = item(state, in_keys_);
    nb::object out_keys = item(state, out_keys_);
    const auto is_list = [](nb::handle keys) {
      return keys.is_valid() && PyList_Check(keys.ptr());
    };
    if (!function.is_valid() || !is_list(in_keys) || !is_list(out_keys)) return {};
    return Routing{std::move(function), std::move(in_keys), std::move(out_keys)};
  }

  std::vector<std::pair<nb::object, nb::object>> members_;
  std::vector<nb::object> global_hooks_;
  std::array<nb::handle, 6> empty_{interned("_forward_hooks"),  interned("_forward_pre_hooks"),
                                   interned("_backward_hooks"), interned("_backward_pre_hooks"),
                                   interned("method_kwargs"),   interned("_get_kwargs")};
  std::array<nb::handle, 4> unset_{interned("forward"), interned("_compiled_call_impl"),
                                   interned("method"), interned("_keywords")};
  nb::handle write_name_ = interned("_write_outputs");
  nb::handle inplace_ = interned("inplace");
  nb::handle module_ = interned("module");
  nb::handle children_ = interned("_modules");
  nb::handle in_keys_ = interned("_in_keys");
  nb::handle out_keys_ = interned("_out_keys");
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
            new (self) PlainModules(nb::cast<nb::dict>(members), nb::cast<nb::list>(global_hooks));
          },
          "members"_a, "global_hooks"_a)
      .def("routing_of", &PlainModules::routing_of, "module"_a,
           "(function, in_keys, out_keys), or None if calling the module does more than that.")
      .def("run", &PlainModules::run, "module"_a, "td"_a.none(),
           "Runs the module in place if it is plain and has its inputs, and says whether it did.");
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
