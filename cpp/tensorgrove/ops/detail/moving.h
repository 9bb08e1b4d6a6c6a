#pragma once

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// Moves together those tensors in and below `entries` that go between the CPU and an accelerator
/// on their way to `device`. Nested containers that change are copied. `fit` does the rest.
void move_together(const char* op, Entries& entries, at::Device device, const Trail& trail);

}  // namespace tensorgrove
