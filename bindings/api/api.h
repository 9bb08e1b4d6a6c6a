#pragma once

#include "api/arguments.h"
#include "tensorgrove/ops/pad.h"

/// One function for each topic. A binding converts arguments, makes a call and converts the result.
namespace tensorgrove::python {

using nb::literals::operator""_a;

void bind_runtime(nb::module_& module);
void bind_constructors(nb::module_& module, const Type& type);
void bind_header(const Type& type);
void bind_brackets(nb::module_& module, const Type& type);
void bind_entries(const Type& type);
void bind_keys(const Type& type);
void bind_shapes(const Type& type);
void bind_leaves(const Type& type);
void bind_apply(const Type& type);
void bind_casts(const Type& type);
void bind_arithmetic(const Type& type);
void bind_reductions(const Type& type);
void bind_stacks(const Type& type);
void bind_gradients(const Type& type);
void bind_placement(const Type& type);
void bind_packing(nb::module_& module, const Type& type);
void bind_facts(const Type& type);
void bind_fields(nb::module_& module, const Type& type);
void bind_exports(nb::module_& module, const Type& type);
void bind_pickling(nb::module_& module, const Type& type);
void bind_parameters(nb::module_& module);
void bind_cargo(nb::module_& module);
void bind_storage(nb::module_& module);
void bind_tables(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_specs(nb::module_& module);
void bind_composite(nb::module_& module);
void bind_env(nb::module_& module);
void bind_rollout(nb::module_& module);
void bind_batches(nb::module_& module);
void bind_transformed_env(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_native(nb::module_& module);
void bind_adapter(nb::module_& module);
void bind_gym(nb::module_& module);

/// The wrapper of a copy, with no class hearing of it or of its parts.
nb::object wrapped_whole(const TensorDict& td);

Side as_side(nb::handle side);
Tensor get_nested_as(const TensorDict& self, const Path& key, nb::handle layout);

/// What a module returned, which may be one value, a tuple or a mapping, as a value for each key.
std::vector<Value> as_outputs(c10::ArrayRef<Path> out_keys, nb::handle result);

}  // namespace tensorgrove::python
