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

/// Throws if `target` is a temporary copy of a store's rows, as in `store[0][key] = x`.
void check_not_lost(nb::handle target);
/// `entry`, which was read from `source`. If that is such a copy, `entry` refuses writes too.
nb::object guard_entry(nb::handle source, nb::object entry);

}  // namespace tensorgrove::python
