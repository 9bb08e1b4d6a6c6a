#pragma once

#include "containers/bind.h"

/// The bindings of specs.
namespace tensorgrove::python {

void bind_specs(nb::module_& module);
void bind_composite(nb::module_& module);

}  // namespace tensorgrove::python
