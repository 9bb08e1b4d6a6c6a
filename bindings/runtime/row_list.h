#pragma once

#include "runtime/wrapper.h"
#include "tensorgrove/core/node.h"

/// The lists that Python gets of the rows of non-tensor data, and of the members of a lazy stack.
///
/// Each is a real list and a snapshot, so making one takes time for every row. A loop over
/// `td["text"][i]` must not. So a long list that was subscripted as a temporary leaves its items
/// with its container when it is freed, and the next list takes them over and updates them.
namespace tensorgrove::python {

/// The items that a container's last list left, and the state that they show.
struct SpareRows {
  /// A plain list, which may be null.
  nb::object items;
  /// The newest list of the container. It is only compared, and may have been freed.
  const PyObject* newest = nullptr;
  uint32_t generation = 0;
  uint64_t version = 0;
  /// The row that the subscript took, or -1.
  Py_ssize_t taken = -1;
};

/// A LinkedList of the values of a stack of non-tensor data, or a list of a lazy stack's members.
nb::object row_list(const TensorDict& stack);

/// Makes the instances of `cls`, a subclass of `RowList` with all its methods set, leave their
/// items.
void recycle_rows_of(const nb::type_object& cls);

}  // namespace tensorgrove::python
