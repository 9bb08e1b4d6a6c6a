#pragma once

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// Sets the `ObjectCodec` with which storage saves and loads Python objects and classes.
void install_codec();

/// Whether Python's `json` module gives `value` back unchanged.
bool survives_json(nb::handle value);

}  // namespace tensorgrove::python
