#pragma once

#include "io/bind.h"

/// The bindings of replay buffers.
namespace tensorgrove::python {

void bind_replay(nb::module_& module);
void bind_samplers(nb::module_& module);

}  // namespace tensorgrove::python
