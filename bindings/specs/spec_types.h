#pragma once

#include "runtime/casters.h"
#include "tensorgrove/specs/composite.h"

namespace tensorgrove::python {

/// The base of all spec classes.
extern Type spec_type;

/// Throws unless `object` is an initialised spec.
Ref<Spec> as_spec(nb::handle object);
/// The one wrapper of `spec`, or None if it is null.
nb::object wrap_spec(const Ref<Spec>& spec);
/// Makes `self`, which `__init__` is running on, the owner of the new `spec`.
void initialise_spec(nb::handle self, const Ref<Spec>& spec);

template <std::derived_from<Spec> Kind>
struct Conversion<Ref<Kind>> {
  // In the stubs, a plain Spec result is typed as Self, since methods keep the kind of spec.
  static constexpr auto name = const_name<std::same_as<Kind, Composite>>(
      io_name("CompositeBase", "tensorgrove.specs.Composite"),
      const_name<std::same_as<Kind, Spec>>(io_name("TensorSpec", "typing_extensions.Self"),
                                           const_name("TensorSpec")));
  static Ref<Kind> load(nb::handle object) {
    const Ref<Spec> spec = as_spec(object);
    auto* kind = dynamic_cast<Kind*>(spec.get());
    if (kind == nullptr)
      fail(ErrorKind::Type, "expected another kind of spec than ", as_spec(object)->class_name());
    return Ref(kind);
  }
  static nb::object dump(const Ref<Kind>& spec) { return wrap_spec(spec); }
};

}  // namespace tensorgrove::python
