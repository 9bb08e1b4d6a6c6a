#pragma once

#include "specs/spec_types.h"
#include "tensorgrove/specs/membership.h"

/// Converts Python values for specs, and calls the overrides of their Python subclasses.
namespace tensorgrove::python {

/// A tensor with all the precision that `object` has. `as_value` would round floats to float32.
Tensor exact_tensor(nb::handle object);

/// When encoding, an entry whose spec overrides `encode` is passed on unconverted.
enum class Purpose : uint8_t { Checking, Encoding };
/// `object` as a value for `spec`, which decides whether it is a tensor.
Value value_for(const Spec& spec, nb::handle object, Purpose purpose = Purpose::Checking);

/// Whether the class or the instance has Python code under that interned name.
bool overrides(const Spec& spec, nb::handle name);
/// Fills in `spec_host`.
void install_spec_host();

/// The methods that make a spec from another.
void bind_spec_shapes(const Type& type);

/// `change` with an `edit` that takes the spec as its own kind.
template <class Kind, class Edit>
void change_as(const Ref<Kind>& spec, Edit edit) {
  change(spec, [&](Spec& target) { edit(static_cast<Kind&>(target)); });
}

}  // namespace tensorgrove::python
