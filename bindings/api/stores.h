#pragma once

#include "api/api.h"

namespace tensorgrove::python {

void bind_stores(nb::module_& module);

}  // namespace tensorgrove::python
