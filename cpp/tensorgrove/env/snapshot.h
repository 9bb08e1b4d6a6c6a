#pragma once

#include "tensorgrove/core/non_tensor.h"

/// Copies that no later change to the original can reach.
namespace tensorgrove {

/// Both throw, naming the entry, if an object cannot be copied.
TensorDict snapshot(const TensorDict& td);
ObjectArray snapshot(const ObjectArray& objects, const Path& key);

}  // namespace tensorgrove
