#include "replay/bind.h"

namespace tensorgrove::python {

void bind_replay(nb::module_& /*module*/) {}

}  // namespace tensorgrove::python
