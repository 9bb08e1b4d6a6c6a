#pragma once

#include "nn/bind.h"

/// The bindings of environments.
namespace tensorgrove::python {

void bind_env(nb::module_& module);
void bind_rollout(nb::module_& module);
void bind_batches(nb::module_& module);
void bind_transformed_env(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_native(nb::module_& module);
void bind_adapter(nb::module_& module);

}  // namespace tensorgrove::python
