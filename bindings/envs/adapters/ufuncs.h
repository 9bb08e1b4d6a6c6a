#pragma once

#include <functional>

#include "runtime/torch_api.h"

namespace tensorgrove::python {

/// NumPy's own float64 code for a ufunc of one argument, such as `numpy.exp`. It needs no GIL.
/// Throws if `ufunc` has none.
std::function<double(double)> float64_function(nb::handle ufunc);

}  // namespace tensorgrove::python
