#pragma once

#include "specs/spec_types.h"
#include "tensorgrove/specs/membership.h"

/// What the bindings of specs share: values from Python, and the ways to its subclasses.
namespace tensorgrove::python {

/// A tensor with all the precision that `object` has. `as_value` would round floats to float32.
Tensor exact_tensor(nb::handle object);

/// For encoding, an entry whose spec overrides `encode` stays the object that it is.
enum class Purpose : uint8_t { Checking, Encoding };
/// `object` as a value for `spec`, which decides whether it is a tensor.
Value value_for(const Spec& spec, nb::handle object, Purpose purpose = Purpose::Checking);

/// Whether the class or the instance has Python code under that interned name.
bool overrides(const Spec& spec, nb::handle name);
/// Fills in `spec_host`.
void install_spec_host();

/// The methods that make a spec from another.
void bind_spec_shapes(const Type& type);

/// `change`, for a spec of a known kind.
template <class Kind, class Edit>
void change_as(const Ref<Kind>& spec, Edit edit) {
  change(spec, [&](Spec& target) { edit(static_cast<Kind&>(target)); });
}

}  // namespace tensorgrove::python
