#pragma once

#include "containers/arguments.h"

namespace tensorgrove::python {

/// An `out` argument. A container in a store is refused, since only its snapshot would be written.
struct Output : std::optional<TensorDict> {};

template <>
struct Conversion<Output> {
  static constexpr auto name = nb::detail::make_caster<TensorDict>::Name;
  static Output load(nb::handle object) {
    if (!object.is_none() && nb::isinstance(object, registered_class("Stored"))) {
      fail(ErrorKind::Runtime, "a ", type_of(object),
           " cannot be the `out` of this call. Pass the result to its update_().");
    }
    return {python::load<std::optional<TensorDict>>(object)};
  }
};

}  // namespace tensorgrove::python
