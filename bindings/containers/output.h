#pragma once

#include "containers/arguments.h"
#include "tensorgrove/ops/join.h"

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

/// `result`, or if there is an `out`, that with the result written into it.
inline TensorDict maybe_into(const char* op, const TensorDict& result, const Output& out) {
  return out ? write_out(op, *out, result) : result;
}

}  // namespace tensorgrove::python
