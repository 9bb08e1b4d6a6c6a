#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/node.h"

namespace tensorgrove::python {

/// Whether it is a dict or another Mapping, but no container of ours.
bool is_mapping(nb::handle object);

/// What a container stores for a Python object:
///
/// - tensors and containers as they are, and arrays as tensors that share their memory;
/// - numbers, and lists and tuples of numbers or tensors, as new tensors;
/// - mappings and structured arrays as containers with no batch size yet;
/// - other lists as a non-tensor value for each item, and all else as one non-tensor value.
Value as_value(nb::handle object);

/// Non-tensor data, whatever `object` is: a value for each item of nested lists, or else one value.
TensorDict as_objects(nb::handle object);

/// A container with `header` and the items of `mapping`.
TensorDict from_mapping(nb::handle mapping, Header header = {});

/// `as_value`, for a write into `target`: an entry, a container with the same keys, or undefined.
/// Python floats are rounded to the default dtype only if the target could not keep more.
Value as_value_for(const Value& target, nb::handle object);

/// The entry at `path` as such a target. For a lazy stack it is the entry of a member.
Value target_at(const TensorDict& td, PathRef path);

/// A container as it is, or a mapping converted as by `as_value_for(target, object)`.
TensorDict as_source(const char* op, nb::handle object, const TensorDict& target = {});

/// A mapping as the operand of arithmetic with `td`. Floats stay double only for float64 entries.
TensorDict as_operand_for(const TensorDict& td, nb::handle mapping);

}  // namespace tensorgrove::python
