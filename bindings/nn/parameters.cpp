// The fast path of `from_module` and `to_module`. Unusual modules and all errors are left to the
// general code in _module_state.py, which is also what torch.compile traces.

#include <c10/util/flat_hash_map.h>

#include <map>

#include "nn/bind.h"
#include "runtime/scope.h"
#include "tensorgrove/storage/mapped_file.h"

namespace tensorgrove::python {
namespace {

nb::handle kept(nb::object object) { return object.release(); }

struct Torch {
  nb::handle tensor = kept(torch_module().attr("Tensor"));
  nb::handle make_subclass = kept(tensor.attr("_make_subclass"));
  nb::handle parameter = kept(torch_module().attr("nn").attr("Parameter"));
  nb::handle module = kept(torch_module().attr("nn").attr("Module"));
  nb::handle setattr = interned("__setattr__");
  nb::handle plain_setattr = kept(module.attr(setattr));
  nb::handle parameters = interned("_parameters");
  nb::handle buffers = interned("_buffers");
  nb::handle modules = interned("_modules");
};

const Torch& torch_names() {
  static const Torch names;
  return names;
}

/// The dicts in which a module keeps its state.
struct Registries {
  nb::object attributes, parameters, buffers, modules;
};

std::optional<Registries> registries_of(nb::handle module) {
  const Torch& torch = torch_names();
  if (!nb::isinstance(module, torch.module) || is_container(module)) return std::nullopt;
  const nb::object attributes = own(PyObject_GenericGetDict(module.ptr(), nullptr));
  Registries found{.attributes = attributes,
                   .parameters = find_in_dict(attributes, torch.parameters),
                   .buffers = find_in_dict(attributes, torch.buffers),
                   .modules = find_in_dict(attributes, torch.modules)};
  const auto is_plain = [](nb::handle dict) {
    return dict.is_valid() && PyDict_CheckExact(dict.ptr());
  };
  // `_modules` is only read, so it may be an OrderedDict, as in a Sequential.
  const bool has_modules = found.modules.is_valid() && PyDict_Check(found.modules.ptr());
  if (!is_plain(found.parameters) || !is_plain(found.buffers) || !has_modules) return std::nullopt;
  return found;
}

/// The parameters and buffers of `module`. Undefined if the fast path does not apply.
TensorDict read_module(nb::handle module, bool filter_empty, size_t depth) {
  const std::optional<Registries> state = registries_of(module);
  if (!state || depth >= kMaxDepth) return {};
  Entries entries;
  for (const nb::handle registry : {state->parameters, state->buffers}) {
    for (const auto [name, tensor] : nb::borrow<nb::dict>(registry)) {
      if (!tensor.is_none()) entries.put(as_key(name), as_tensor(tensor));
    }
  }
  // An OrderedDict's order can differ from that of its underlying dict. A copy has the right one.
  const bool is_plain = PyDict_CheckExact(state->modules.ptr());
  const nb::object children = is_plain ? state->modules : own(PyDict_Copy(state->modules.ptr()));
  for (const auto [name, child] : nb::borrow<nb::dict>(children)) {
    if (child.is_none()) continue;
    const TensorDict nested = read_module(child, filter_empty, depth + 1);
    if (!nested.defined()) return {};
    if (!filter_empty || !nested->entries().empty()) entries.put(as_key(name), nested);
  }
  return make_node({}, std::move(entries));
}

struct SwapOptions {
  /// Keep parameters in `_parameters`, even if their new values are plain tensors.
  bool preserve;
  /// A tensor that takes no gradient becomes a Parameter like the one that it replaces.
  bool wrap;
};

/// Plans the writes that put a container's tensors into a module, and changes nothing.
class Planner {
 public:
  explicit Planner(SwapOptions options) : options_(options) {}

  /// Returns what `module` holds now under the keys of `source`. Undefined if it is unusual.
  TensorDict visit(const TensorDict& source, nb::handle module, size_t depth) {
    if (const auto seen = seen_.find(module.ptr()); seen != seen_.end()) return seen->second;
    const std::optional<Registries> state = registries_of(module);
    if (!state || source->kind() != Node::Kind::Dense || depth >= kMaxDepth) return {};
    const Entries entries = source->entries();
    Entries held = entries.blank();
    for (size_t i = 0; i < entries.size(); ++i) {
      const nb::object name = to_python(entries.key(i));
      if (entries.value(i).is_tensor()) {
        held.value(i) = place({.module = module, .state = *state, .name = name, .source = source},
                              entries.value(i).tensor());
      } else if (const nb::object child = find_in_dict(state->modules, name)) {
        held.value(i) = visit(entries.value(i).node(), child, depth + 1);
      }
      if (!held.value(i).defined()) return {};
    }
    return seen_[module.ptr()] = make_node({}, std::move(held));
  }

  /// Tuples of a dict, a name, the old value, the new value, and the new value's container.
  const nb::list& writes() const { return writes_; }

 private:
  struct Slot {
    nb::handle module;
    const Registries& state;
    nb::handle name;
    const TensorDict& source;
  };

  Tensor place(const Slot& slot, const Tensor& tensor) {
    nb::object fresh = to_python(tensor);
    const bool is_parameter = fresh.type().is(torch_.parameter);
    if (!is_parameter && !fresh.type().is(torch_.tensor)) return {};
    if (find_in_dict(slot.state.attributes, slot.name) || storage::is_tied_to_file(tensor))
      return {};
    const nb::object source = to_python(slot.source);
    const nb::object old = find_in_dict(slot.state.parameters, slot.name);
    if (!old) {
      const nb::object buffer = find_in_dict(slot.state.buffers, slot.name);
      if (!buffer || !is_tensor(buffer) || is_parameter) return {};
      writes_.append(nb::make_tuple(slot.state.buffers, slot.name, buffer, fresh, source));
      return as_tensor(buffer);
    }
    if (!old.type().is(torch_.parameter)) return {};
    if (!options_.preserve && !is_parameter &&
        nb::getattr(slot.module.type(), torch_.setattr).is(torch_.plain_setattr)) {
      writes_.append(nb::make_tuple(slot.state.parameters, slot.name, old, nb::none(), nb::none()));
      writes_.append(
          nb::make_tuple(slot.state.attributes, slot.name, nb::ellipsis(), fresh, source));
      return as_tensor(old);
    }
    const bool trains = as_tensor(old).requires_grad();
    if (options_.wrap &&
        (is_parameter ? tensor.requires_grad() != trains : !tensor.requires_grad())) {
      nb::object& wrapper = wrappers_[{old.ptr(), fresh.ptr()}];  // tied weights stay tied
      if (!wrapper) wrapper = torch_.make_subclass(torch_.parameter, fresh, trains);
      fresh = wrapper;
    }
    writes_.append(nb::make_tuple(slot.state.parameters, slot.name, old, fresh, source));
    return as_tensor(old);
  }

  const Torch& torch_ = torch_names();
  SwapOptions options_;
  nb::list writes_;
  ska::flat_hash_map<PyObject*, TensorDict> seen_;
  std::map<std::pair<PyObject*, PyObject*>, nb::object> wrappers_;
};

Any swap_into_module(const TensorDict& source, nb::handle module, bool preserve, bool wrap) {
  Planner planner({.preserve = preserve, .wrap = wrap});
  const TensorDict held = planner.visit(source, module, 0);
  if (!held.defined()) return {nb::none()};
  for (const nb::handle item : planner.writes()) {
    const auto write = nb::borrow<nb::tuple>(item);
    if (PyDict_SetItem(write[0].ptr(), write[1].ptr(), write[3].ptr()) != 0)
      throw nb::python_error();
  }
  return {nb::make_tuple(to_python(held), planner.writes())};
}

}  // namespace

void bind_parameters(nb::module_& module) {
  module.def(
      "read_module",
      [](nb::handle source, bool filter_empty) {
        return Any{to_python(read_module(source, filter_empty, 0))};
      },
      "module"_a.none(), "filter_empty"_a,
      "The parameters and buffers of an ordinary module, or else None.");
  module.def("swap_into_module", &swap_into_module, "source"_a, "module"_a.none(), "preserve"_a,
             "wrap"_a,
             "Writes to an ordinary module, and returns what it held and the writes. For any other "
             "it does nothing, and returns None.");
  module.def(
      "undo_swap_on_exit",
      [](const TensorDict& held, nb::handle swap) {
        // The swap is kept where the cycle collector sees it.
        static const nb::handle name = interned("_swap");
        const Scoped scoped = restoring(held, [](const TensorDict& td) {
          to_python(td).attr("__dict__").attr("pop")(name).attr("undo")();
        });
        if (PyObject_GenericSetAttr(scoped.object.ptr(), name.ptr(), swap.ptr()) != 0)
          throw nb::python_error();
      },
      "held"_a, "swap"_a, "Makes the next `with held:` end by calling `swap.undo()`.");
}

}  // namespace tensorgrove::python
