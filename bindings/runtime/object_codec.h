#pragma once

namespace tensorgrove::python {

/// Makes storage save and load Python's objects and classes.
void install_codec();

}  // namespace tensorgrove::python
