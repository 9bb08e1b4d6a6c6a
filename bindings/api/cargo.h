#pragma once

#include "runtime/torch_api.h"

namespace tensorgrove::python {

void bind_cargo(nb::module_& module);

}  // namespace tensorgrove::python
