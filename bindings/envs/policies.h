#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/env/rollout.h"

namespace tensorgrove::python {

/// From None, or from a function of a tensordict, which the caller keeps alive.
Policy as_policy(nb::handle policy);
/// From None, or from (function, in_keys, out_keys).
std::optional<PolicyRouting> as_routing(nb::handle routing);

}  // namespace tensorgrove::python
