#pragma once

#include "containers/bind.h"

namespace tensorgrove::python {

void bind_returns(nb::module_& module);

}  // namespace tensorgrove::python
