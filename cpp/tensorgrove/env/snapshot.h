#pragma once

#include "tensorgrove/core/non_tensor.h"

/// Copies that no later change to the original can reach.
namespace tensorgrove {

namespace leaf {
class Transfers;
}

/// All throw, naming the entry, if an object cannot be copied.
TensorDict snapshot(const TensorDict& td);
/// A copy on `device`, if one is given. Its tensors have their values once `transfers` has run.
TensorDict snapshot(leaf::Transfers& transfers, const TensorDict& td,
                    std::optional<at::Device> device = {});
ObjectArray snapshot(const ObjectArray& objects, const Path& key);

}  // namespace tensorgrove
