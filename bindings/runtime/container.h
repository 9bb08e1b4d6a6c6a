#pragma once

#include "runtime/wrapper.h"
#include "tensorgrove/core/non_tensor.h"

namespace tensorgrove::python {

/// The base of all container classes. `install_container` creates it with only its raw attributes
/// (raw_state.cpp), and the `bind_` functions add the methods.
extern Type container_type;
void install_container(nb::module_& module);

inline bool is_container(nb::handle object) { return container_type.holds(object); }
/// Throws unless `is_container`.
TensorDict as_container(nb::handle object);
/// Whether it is the wrapper of non-tensor data.
inline bool is_non_tensor(nb::handle object) {
  return is_container(object) && as_container(object)->kind() == Node::Kind::NonTensor;
}

/// Makes the new instance `self` an alias of the dense container `owner`.
void make_alias(nb::handle self, nb::handle owner);

/// For non-tensor data: `(offset, strides)` if `view` is a view of `source`, False if it is not,
/// and None if a size is symbolic.
nb::object origin_in(const TensorDict& view, const TensorDict& source);

/// The tag that records a container class in a header. Empty for None and the built-in classes.
Object as_tag(nb::handle cls);

/// The one wrapper of `td`, or None if it is undefined.
nb::object to_python(const TensorDict& td);
/// The same, but a tensorclass does not run `__post_init__`, as it would for a new result.
nb::object wrapped(const TensorDict& td);
/// A tensor or a container; None if undefined.
nb::object to_python(const Value& value);
/// The same, but non-tensor data gives its object, or nested lists that pass writes on to the data.
nb::object unwrapped(const Value& value);
/// The object of non-tensor data, or plain nested lists of them.
nb::object plain_objects(const TensorDict& td);
nb::object to_lists(const ObjectArray& array);
/// The class that `to_python` would give `value`.
nb::object class_of(const Value& value);

}  // namespace tensorgrove::python
