#pragma once

#include "containers/arguments.h"
#include "tensorgrove/ops/pad.h"

/// The methods of containers, with one function for each source file. A binding converts arguments,
/// makes a call and converts the result.
namespace tensorgrove::python {

using nb::literals::operator""_a;

/// Turns a table of operations, such as `TENSORGROVE_UNARY`, into a list of their names.
#define TENSORGROVE_QUOTED(name) #name,

void bind_settings(nb::module_& module);
void bind_constructors(nb::module_& module, const Type& type);
void bind_batch_size(const Type& type);
void bind_subscript(nb::module_& module, const Type& type);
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
void bind_properties(const Type& type);
void bind_fields(nb::module_& module, const Type& type);
void bind_to_python(nb::module_& module, const Type& type);
void bind_shortcuts(nb::module_& module);
void bind_pickling(nb::module_& module, const Type& type);

/// `wrapped` for `td` and all containers in it, since a copy must not run `__post_init__`.
nb::object wrapped_whole(const TensorDict& td);

Side as_side(nb::handle side);
Tensor get_nested_as(const TensorDict& self, const Path& key, nb::handle layout);

}  // namespace tensorgrove::python
