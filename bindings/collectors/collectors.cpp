#include "collectors/bind.h"

namespace tensorgrove::python {

void bind_collectors(nb::module_& /*module*/) {}

}  // namespace tensorgrove::python
