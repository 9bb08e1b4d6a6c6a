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

/// A container as it is, or a mapping as one.
TensorDict as_source(const char* op, nb::handle object);

}  // namespace tensorgrove::python
