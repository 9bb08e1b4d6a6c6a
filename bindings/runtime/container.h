#pragma once

#include "runtime/wrapper.h"
#include "tensorgrove/core/non_tensor.h"

namespace tensorgrove::python {

/// The base of all container classes. `install_container` creates it with just its raw state.
extern Type container_type;
void install_container(nb::module_& module);

inline bool is_container(nb::handle object) { return container_type.holds(object); }
/// Throws unless `is_container`.
TensorDict as_container(nb::handle object);

/// The one wrapper of `td`, or None if it is undefined.
nb::object to_python(const TensorDict& td);
/// A tensor or a container; None if undefined.
nb::object to_python(const Value& value);
/// The same, but non-tensor data gives its object, or nested lists of them.
nb::object unwrapped(const Value& value);
nb::object to_lists(const ObjectArray& array);
/// The class that `to_python` would give `value`.
nb::object class_of(const Value& value);

}  // namespace tensorgrove::python
