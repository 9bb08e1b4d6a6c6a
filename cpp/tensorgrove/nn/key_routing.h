#pragma once

#include <vector>

#include "tensorgrove/core/node.h"

/// How a function of tensors reads from a container and writes to it.
namespace tensorgrove::nn {

/// The entries at `in_keys`, as a function's arguments. A missing one is undefined.
std::vector<Value> read_inputs(const TensorDict& td, c10::ArrayRef<Path> in_keys);

/// Stores a function's results under `out_keys`, whole or not at all. The key "_" discards its
/// result. Throws unless there is a result for each key.
void write_outputs(const TensorDict& td, c10::ArrayRef<Path> out_keys,
                   c10::ArrayRef<Value> outputs);

}  // namespace tensorgrove::nn
