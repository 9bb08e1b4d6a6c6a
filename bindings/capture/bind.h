#pragma once

#include "nn/bind.h"

/// The bindings of capture, and the checks of Python's code and state that make it safe.
namespace tensorgrove::python {

void bind_capture(nb::module_& module);
void bind_watch(nb::module_& module);

/// Whether `object` holds the recordings of a captured function.
bool is_recordings(nb::handle object);

}  // namespace tensorgrove::python
