#include "tensorgrove/ops/apply.h"

#include "containers/bind.h"
#include "containers/output.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove::python {
namespace {

enum class Passing : uint8_t { Values, KeyAndValues };

ApplyOptions as_apply_options(Options& given) {
  ApplyOptions options{.batch = given.get<Shape>("batch_size"),
                       .call_on_nested = given.flag("call_on_nested"),
                       .is_leaf = as_leaf_test(given.take("is_leaf"))};
  if (const nb::handle device = given.take("device"))
    options.device = load<std::optional<at::Device>>(device);
  if (const nb::handle names = given.take("names"))
    options.names = names.is_none() ? Names() : Names(as_names(names));
  if (const nb::handle filter = given.given("filter_empty"))
    options.drop_empty = is_true(filter) ? DropEmpty::Always : DropEmpty::Never;
  return options;
}

TensorDict apply_function(const TensorDict& self, nb::handle function, const nb::args& args,
                          const nb::kwargs& kwargs, bool inplace, Passing passing) {
  Options given("apply", kwargs);
  ApplyOptions options = as_apply_options(given);
  const nb::handle fallback = given.take("default");
  if (fallback.is_valid()) options.pairing = Pairing::FirstOrMissing;
  const Output out = given.get<Output>("out").value_or(Output());
  inplace = given.flag("inplace", inplace);
  if (inplace && self->is_store()) {
    return modify(self, Path(), [&](const TensorDict& draft) {
      apply_function(draft, function, args, kwargs, inplace, passing);
    });
  }
  const bool propagate_lock = given.flag("propagate_lock");
  const bool nested_keys = given.flag("nested_keys");
  if (given.flag("named")) passing = Passing::KeyAndValues;
  given.finish();

  std::vector<Value> others;
  for (const nb::handle other : args) others.emplace_back(as_source("apply", other));
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) {
    c10::SmallVector<nb::object, 4> arguments;
    if (passing == Passing::KeyAndValues)
      arguments.push_back(nested_keys ? to_python(site.trail.path()) : to_python(site.trail.key()));
    for (const Value& value : values)
      arguments.push_back(value.defined() || !fallback.is_valid() ? to_python(value)
                                                                  : nb::borrow(fallback));
    const nb::object result = call_with(function, arguments);
    if (result.is_none()) return Value();
    return inplace ? as_value_for(values.front(), result) : as_value(result);
  };
  TensorDict result = apply(self, others, on_leaf, options);
  if (!result.defined())
    return inplace && options.drop_empty != DropEmpty::Always ? self : out.value_or(result);
  if (inplace || out) return update(inplace ? self : *out, result, {.inplace = inplace});
  return propagate_lock ? inherit_lock(result, self) : result;
}

void bind_form(const Type& type, const char* name, bool inplace, Passing passing, const char* doc) {
  type.def(
      name,
      [=](const TensorDict& self, const nb::callable& function, const nb::args& others,
          const nb::kwargs& options) {
        return apply_function(self, function, others, options, inplace, passing);
      },
      "fn"_a, "others"_a, "options"_a, doc);
}

}  // namespace

void bind_apply(const Type& type) {
  bind_form(type, "apply", false, Passing::Values,
            "A tensordict of `fn(leaf, *the same entry of others)`. A result of None leaves the "
            "entry out.\n\n"
            "Options: batch_size, device, names, inplace, default, filter_empty, propagate_lock, "
            "call_on_nested, is_leaf, out.");
  bind_form(type, "apply_", true, Passing::Values,
            "Like `apply`, but copies the results into the entries.");
  bind_form(type, "named_apply", false, Passing::KeyAndValues,
            "Like `apply`, with the key as first argument; with `nested_keys`, the full key.");
}

}  // namespace tensorgrove::python
