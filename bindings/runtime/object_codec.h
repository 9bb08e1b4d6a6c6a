#pragma once

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Makes storage save and load Python's objects and classes.
void install_codec();

/// Whether Python's `json` module gives `value` back unchanged.
bool survives_json(nb::handle value);

}  // namespace tensorgrove::python
