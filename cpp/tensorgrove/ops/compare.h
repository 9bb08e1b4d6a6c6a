#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/leaf/compute.h"

namespace tensorgrove {

using leaf::Comparison;

/// Boolean leaves from comparing the leaves of `td` with those of `other`, paired by key. A tensor
/// `other` is broadcast against the batch size and compared with every leaf. Throws if keys differ.
TensorDict compare(const TensorDict& td, const Value& other, Comparison comparison);
TensorDict compare(const TensorDict& td, const at::Scalar& other, Comparison comparison);

}  // namespace tensorgrove
