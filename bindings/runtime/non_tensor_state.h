#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/node.h"

/// The raw attributes of non-tensor data. Its objects leave and enter as a flat copy, so the other
/// attributes carry what a copy loses.
namespace tensorgrove::python {

/// None for a container; else a tuple of the one shared value, or a list of all in row-major order.
nb::object get_payload(const TensorDict& td);
void set_payload(const TensorDict& td, nb::handle payload);

/// The dimensions along which a list's objects may differ, or None if that is all of them.
nb::object get_listed(const TensorDict& td);
void set_listed(const TensorDict& td, nb::handle dims);

/// Always True: others may see the cells. Traced code writes None where it knows better.
nb::object get_origin(const TensorDict& td);
/// A tuple of `(copy, source, offset, strides)` makes each copy that view of its source, in order.
/// Anything else does nothing.
void set_origin(const TensorDict& td, nb::handle views);

/// `(offset, strides)` if `view` has the cells of `source`, False if not, and None if a symbolic
/// size hides that.
nb::object origin_in(const TensorDict& view, const TensorDict& source);

}  // namespace tensorgrove::python
