#pragma once

#include "containers/bind.h"

/// The bindings of modules and their parameters.
namespace tensorgrove::python {

void bind_nn(nb::module_& module);
void bind_parameters(nb::module_& module);

/// What a module returned, which may be one value, a tuple or a mapping, as a value for each key.
std::vector<Value> as_outputs(c10::ArrayRef<Path> out_keys, nb::handle result);

}  // namespace tensorgrove::python
