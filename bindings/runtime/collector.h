#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/core/shared.h"

/// Reports to Python's cycle collector the references in parts that have several owners
/// (core/sharing.h): non-tensor data that views share, nodes without a wrapper, and the hooks and
/// attributes of tensors.
///
/// During a full collection each such part has a Python object, its proxy. Each owner reports the
/// proxy, and the proxy reports the references of the part, so that they are counted once.
namespace tensorgrove::python {

/// Adds the callback that makes the proxies to `gc.callbacks`.
void install_collector();

/// Makes the collector look for shared parts in the instances of a class of wrappers.
void add_wrapper_root(PyTypeObject* type);

/// Whether C++ holds the tensor of this `wrapper` too. It is defined in torch_api.cpp.
bool is_held_by_cpp(PyObject* wrapper);

/// The `tp_traverse` of `wrapper`: reports all Python objects that its `target` holds.
void visit_target(PyObject* wrapper, const Shared& target, Visitor visitor);

}  // namespace tensorgrove::python
