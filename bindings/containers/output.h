#pragma once

#include "containers/arguments.h"

namespace tensorgrove::python {

/// An `out` argument. A TensorDictParams is refused, since new entries would not become parameters.
struct Output : std::optional<TensorDict> {};

template <>
struct Conversion<Output> {
  static constexpr auto name = nb::detail::make_caster<TensorDict>::Name;
  static Output load(nb::handle object) {
    if (!object.is_none() && nb::isinstance(object, registered_class("Stored")) &&
        !as_container(object)->is_store()) {
      fail(ErrorKind::Runtime, "a ", type_of(object),
           " cannot be the `out` of this call. Pass the result to its update_().");
    }
    return {python::load<std::optional<TensorDict>>(object)};
  }
};

}  // namespace tensorgrove::python
