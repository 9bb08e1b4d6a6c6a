#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/store.h"

/// The nodes of HDF5, zarr and Redis containers, whose backends are Python classes.
namespace tensorgrove::python {

/// A new node for an instance of `StoredTensorDict`, with its header as it is now.
TensorDict store_node(nb::handle object);

/// The `StoredTensorDict` behind a store that is not held.
nb::object store_object(const TensorDict& td);

/// Whether only the expression that is being evaluated refers to `object`, an argument that came
/// straight from Python code. A write to it can then never be seen.
inline bool is_temporary(nb::handle object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object.ptr()) != 0;
#else
  return Py_REFCNT(object.ptr()) == 1;
#endif
}

/// Throws if the container `target` is a copy of a store's rows that `is_temporary`.
void check_not_lost(nb::handle target);
/// `entry`, which was read from `source`. If that is such a copy, `entry` refuses writes too.
nb::object guard_entry(nb::handle source, nb::object entry);

}  // namespace tensorgrove::python
