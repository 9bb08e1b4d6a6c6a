#pragma once

#include "runtime/casters.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/walk.h"

/// One function for each topic. A binding converts arguments, makes a call and converts the result.
namespace tensorgrove::python {

using nb::literals::operator""_a;

void bind_runtime(nb::module_& module);
void bind_header(const Type& type);
void bind_brackets(nb::module_& module, const Type& type);
void bind_entries(const Type& type);
void bind_keys(const Type& type);
void bind_shapes(const Type& type);
void bind_leaves(const Type& type);
void bind_exports(const Type& type);
void bind_specs(nb::module_& module);
void bind_composite(nb::module_& module);
void bind_env(nb::module_& module);
void bind_rollout(nb::module_& module);
void bind_gym(nb::module_& module);

/// The test for an `is_leaf` argument, which takes a class. Empty for None.
LeafTest as_leaf_test(nb::handle is_leaf);

/// The device and dtype in the arguments of a `to` method.
leaf::Destination as_destination(const nb::args& args, const nb::kwargs& kwargs);

/// What a module returned, which may be one value, a tuple or a mapping, as a value for each key.
std::vector<Value> as_outputs(c10::ArrayRef<Path> out_keys, nb::handle result);

}  // namespace tensorgrove::python
