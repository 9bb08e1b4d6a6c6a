#pragma once

#include "tensorgrove/leaf/direct.h"

namespace tensorgrove {

/// `leaf::allocate` for a leaf of a trajectory. Faulting in new pages costs more than a cheap step
/// does, so the process keeps up to 64 MiB of freed leaves for the next rollout of the same size.
Tensor allocate_trajectory(c10::IntArrayRef sizes, at::ScalarType dtype);

}  // namespace tensorgrove
