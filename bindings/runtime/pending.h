#pragma once

#include "runtime/torch_api.h"

/// The raw attribute `_pending`, through which compiled code hands over a result that a `with`
/// block may yet write back.
namespace tensorgrove::python {

/// True if `self` waits for a block to begin, and else None.
nb::object get_pending(nb::handle self);

/// Takes None, or `(source, method, args, kwargs)`: the call on `source` that made `self`. With no
/// source it is the call on `self` that ends the block.
void set_pending(nb::handle self, nb::handle call);

}  // namespace tensorgrove::python
