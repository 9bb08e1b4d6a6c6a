#pragma once

#include "runtime/global_lock.h"
#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Makes bound functions raise the right Python exceptions, and adds our own to `module`.
void install_errors(nb::module_& module);

/// Sets the Python exception for the C++ exception that is being handled.
void raise_current() noexcept;

/// Runs `function` for a type slot or a C attribute, which nanobind does not wrap. If it throws,
/// this sets the Python exception and returns `on_error`.
template <class Result, class Function>
Result guarded(Result on_error, Function function) noexcept {
  const GlobalLock lock;
  try {
    return function();
  } catch (...) {
    raise_current();
    return on_error;
  }
}

}  // namespace tensorgrove::python
