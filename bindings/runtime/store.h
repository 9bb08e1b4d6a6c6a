#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/store.h"

/// The nodes of HDF5, zarr and Redis containers, whose backends are Python classes.
namespace tensorgrove::python {

/// A new node for an instance of `StoredTensorDict`, with its header as it is now.
TensorDict store_node(nb::handle object);

/// The `StoredTensorDict` of a store node, which Python sees unless a container holds the node.
nb::object store_object(const TensorDict& td);

/// Whether `object`, an argument straight from Python code, is a temporary that no variable refers
/// to. A write to it would be lost.
inline bool is_temporary(nb::handle object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object.ptr()) != 0;
#else
  return Py_REFCNT(object.ptr()) == 1;
#endif
}

// A copy of a store's rows refuses the writes that would be lost with it. These take any object.

bool is_temporary_copy(nb::handle object);
/// Throws if `target` is such a copy and a temporary, as in `store[0][key] = x`.
void check_not_lost(nb::handle target);
/// Throws if `out` is such a copy, and the running statement has read it only to write to it.
void check_out_not_lost(nb::handle out);
/// `view`, an entry or a view of the temporary copy `source`, made to refuse writes too.
nb::object guard_view(nb::handle source, nb::handle view, bool is_subscript);

}  // namespace tensorgrove::python
