#pragma once

#include "runtime/global_lock.h"
#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Makes bound functions raise the right Python exceptions, and adds our own to `module`.
void install_errors(nb::module_& module);

/// Sets the Python exception for the C++ exception that is being handled.
void raise_current() noexcept;

/// Runs the body of a type slot or a getset, which returns `on_error` if it throws.
template <class Result, class Body>
Result guarded(Result on_error, Body body) noexcept {
  const GlobalLock exclusive;
  try {
    return body();
  } catch (...) {
    raise_current();
    return on_error;
  }
}

}  // namespace tensorgrove::python
