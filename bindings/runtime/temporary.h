#pragma once

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Whether only the expression that is being evaluated refers to `object`, an argument that came
/// straight from Python code. A write to it can then never be seen.
inline bool is_temporary(nb::handle object) {
#if PY_VERSION_HEX >= 0x030E0000
  return PyUnstable_Object_IsUniqueReferencedTemporary(object.ptr()) != 0;
#else
  return Py_REFCNT(object.ptr()) == 1;
#endif
}

}  // namespace tensorgrove::python
