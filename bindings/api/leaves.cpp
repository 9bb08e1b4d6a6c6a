#include "api/api.h"
#include "runtime/numpy_api.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/admit.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/compare.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/reduce.h"

namespace tensorgrove::python {
namespace {

void add_target(Destination& destination, nb::handle target) {
  if (target.is_none()) return;
  if (is_dtype(target)) {
    destination.dtype = as_dtype(target);
  } else if (is_tensor(target)) {
    destination.device = as_tensor(target).device();
    destination.dtype = as_tensor(target).scalar_type();
  } else if (is_container(target)) {
    destination.device = as_container(target)->header.device;
    destination.dtype = common_dtype(as_container(target));
  } else if (PyBool_Check(target.ptr())) {
    destination.non_blocking = target.ptr() == Py_True;
  } else {
    destination.device = as_device(target);
  }
}

/// The keyword options of `apply`, which take part only when they are given.
struct ApplyCall {
  ApplyOptions options;
  nb::handle fallback;
  TensorDict out;
  bool inplace = false;
  bool propagate_lock = false;
  bool nested_keys = false;

  void read(const std::string& name, nb::handle value) {
    const auto is_set = [&] { return static_cast<bool>(nb::bool_(value)); };
    if (name == "batch_size") {
      options.batch = load<std::optional<Shape>>(value);
    } else if (name == "device") {
      options.device = load<std::optional<at::Device>>(value);
    } else if (name == "names") {
      options.names = value.is_none() ? Names() : Names(as_names(value));
    } else if (name == "default") {
      options.allow_missing = true;
      fallback = value;
    } else if (name == "filter_empty") {
      if (!value.is_none()) options.drop_empty = is_set() ? DropEmpty::Always : DropEmpty::Never;
    } else if (name == "call_on_nested") {
      options.call_on_nested = is_set();
    } else if (name == "is_leaf") {
      options.is_leaf = as_leaf_test(value);
    } else if (name == "out") {
      out = load<std::optional<TensorDict>>(value).value_or(TensorDict());
    } else if (name == "inplace") {
      inplace = is_set();
    } else if (name == "propagate_lock") {
      propagate_lock = is_set();
    } else if (name == "nested_keys") {
      nested_keys = is_set();
    } else {
      fail(ErrorKind::Type, "apply: unexpected keyword argument \"", name, "\"");
    }
  }
};

enum class Passing : uint8_t { Values, KeyAndValues };

TensorDict apply_function(const TensorDict& self, nb::handle function, const nb::args& others,
                          ApplyCall call, const nb::kwargs& kwargs, Passing passing) {
  for (const auto [name, value] : kwargs) call.read(as_string(name), value);
  const auto on_leaf = [&](const Trail& trail, c10::ArrayRef<Value> values) {
    c10::SmallVector<nb::object, 4> args;
    if (passing == Passing::KeyAndValues)
      args.push_back(call.nested_keys ? to_python(trail.path()) : to_python(trail.key()));
    for (const Value& value : values)
      args.push_back(value.defined() ? to_python(value) : nb::borrow(call.fallback));
    const nb::object result = call_with(function, args);
    return result.is_none() ? Value() : as_value(result);
  };
  const TensorDict result =
      apply(self, load<std::vector<TensorDict>>(others), on_leaf, call.options);
  const TensorDict target = call.inplace ? self : call.out;
  if (target.defined())
    return result.defined() ? update(target, result, {.inplace = call.inplace}) : target;
  return call.propagate_lock && result.defined() ? inherit_lock(result, self) : result;
}

void bind_apply(const Type& type, const char* name, bool inplace, Passing passing,
                const char* doc) {
  type.def(
      name,
      [=](const TensorDict& self, const nb::callable& function, const nb::args& others,
          const nb::kwargs& options) {
        return apply_function(self, function, others, {.inplace = inplace}, options, passing);
      },
      "fn"_a, "others"_a, "options"_a, doc);
}

void bind_comparison(const Type& type, const char* name, Comparison comparison) {
  type.def(
      name,
      [=](const TensorDict& self, nb::handle other) -> Any {
        if (self->kind() == Node::Kind::NonTensor) {
          const TensorDict operand =
              is_container(other) ? as_container(other) : non_tensor(as_object(other));
          return {to_python(compare(set(make_node({}), "data", self),
                                    set(make_node({}), "data", operand), comparison)
                                .at("data"))};
        }
        if (const std::optional<at::Scalar> number = as_number(other))
          return {to_python(compare(self, *number, comparison))};
        const bool is_comparable =
            is_tensor(other) || is_container(other) || is_numeric_array(other) || is_mapping(other);
        if (!is_comparable) return {nb::bool_(comparison == Comparison::NotEqual)};
        return {to_python(compare(self, as_value(other), comparison))};
      },
      "other"_a.none(),
      "Boolean leaves, from comparing with a number, a tensor or the same keys of a tensordict.");
}

TensorDict emptied(const TensorDict& self, bool recurse, const std::optional<Shape>& batch,
                   const nb::kwargs& changes) {
  TensorDict result = empty(self, recurse);
  if (batch) set_batch_size(result, *batch);
  for (const auto [name, value] : changes) {
    if (as_string(name) == "device") {
      result = value.is_none() ? clear_device_(result) : to(result, {.device = as_device(value)});
    } else if (as_string(name) == "names") {
      set_names(result, value.is_none() ? std::vector<Name>(result.dim()) : as_names(value));
    } else {
      fail(ErrorKind::Type, "empty: unexpected keyword argument \"", as_string(name), "\"");
    }
  }
  return result;
}

}  // namespace

Destination as_destination(const nb::args& args, const nb::kwargs& kwargs) {
  Destination destination;
  for (const nb::handle target : args) add_target(destination, target);
  for (const auto [key, value] : kwargs) {
    const std::string name = as_string(key);
    if (name != "device" && name != "dtype" && name != "other" && name != "non_blocking") {
      fail(ErrorKind::Type, "to: unexpected keyword argument \"", name, "\"");
    }
    add_target(destination, value);
  }
  return destination;
}

void bind_leaves(const Type& type) {
  type.def(
          "clone",
          [](const TensorDict& self, bool recurse) { return recurse ? clone(self) : copy(self); },
          "recurse"_a = true,
          "A deep copy. Without `recurse`, new tensordicts that hold the same leaves.")
      .def(
          "copy", [](const TensorDict& self) { return copy(self); },
          "New tensordicts at every level, holding the same leaves.")
      .def(
          "detach", [](const TensorDict& self) { return detach(self); },
          "The same data, cut off from the autograd graph.")
      .def(
          "contiguous", [](const TensorDict& self) { return contiguous(self); },
          "Every tensor made contiguous.")
      .def(
          "to",
          [](const TensorDict& self, const nb::args& args, const nb::kwargs& kwargs) {
            return to(self, as_destination(args, kwargs));
          },
          "args"_a, "kwargs"_a,
          "Every tensor moved to a device or cast to a dtype, with the arguments of `Tensor.to`.")
      .def(
          "cpu", [](const TensorDict& self) { return to(self, {.device = at::kCPU}); },
          "The same as `to(\"cpu\")`.")
      .def(
          "zero_", [](const TensorDict& self) { return zero_(self); },
          "Zeroes every tensor in place.")
      .def("empty", &emptied, "recurse"_a = false, nb::kw_only(), "batch_size"_a = nb::none(),
           "changes"_a,
           "A tensordict like this one with no leaves. `device` and `names` can be changed too.")
      .def(
          "all",
          [](const TensorDict& self, std::optional<int64_t> dim) {
            return Any{dim ? to_python(all(self, *dim)) : nb::bool_(all(self))};
          },
          "dim"_a = nb::none(),
          "Whether all elements are non-zero; with `dim`, for each leaf along that dimension.")
      .def(
          "any",
          [](const TensorDict& self, std::optional<int64_t> dim) {
            return Any{dim ? to_python(any(self, *dim)) : nb::bool_(any(self))};
          },
          "dim"_a = nb::none(),
          "Whether any element is non-zero; with `dim`, for each leaf along that dimension.");
  bind_comparison(type, "__eq__", Comparison::Equal);
  bind_comparison(type, "__ne__", Comparison::NotEqual);
  nb::setattr(type.handle(), "__hash__", nb::none());
  bind_apply(type, "apply", false, Passing::Values,
             "A tensordict of `fn(leaf, *the same entry of others)`. A result of None leaves the "
             "entry out.\n\n"
             "Options: batch_size, device, names, inplace, default, filter_empty, propagate_lock, "
             "call_on_nested, is_leaf, out.");
  bind_apply(type, "apply_", true, Passing::Values,
             "Like `apply`, but copies the results into the entries.");
  bind_apply(type, "named_apply", false, Passing::KeyAndValues,
             "Like `apply`, with the key as first argument; with `nested_keys`, the full key.");
}

}  // namespace tensorgrove::python
