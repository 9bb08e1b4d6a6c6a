#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/shared.h"

/// Shows Python's cycle collector the references in shared parts (core/sharing.h): text that views
/// share, children that Python has not seen, and the hooks and attributes of tensors.
///
/// For the length of a full collection each such part has a Python object, its proxy. The owners
/// report the proxy, and the proxy reports the part's references, once.
namespace tensorgrove::python {

/// Adds the callback that makes the proxies to `gc.callbacks`.
void install_collector();

/// Makes the collector look for shared parts in the instances of a class of wrappers.
void add_wrapper_root(PyTypeObject* type);

/// Whether a tensor has another owner than its `wrapper`. Defined beside torch's Python headers.
bool is_held_by_cpp(PyObject* wrapper);

/// Reports all that `target` holds, on behalf of its `wrapper`.
void visit_target(PyObject* wrapper, const Shared& target, Visitor visitor);

}  // namespace tensorgrove::python
