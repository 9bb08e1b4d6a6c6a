#pragma once

#include "containers/bind.h"

namespace tensorgrove::python {

void bind_episodes(nb::module_& module);

}  // namespace tensorgrove::python
