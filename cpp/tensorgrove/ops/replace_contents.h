#pragma once

#include "tensorgrove/core/node.h"

/// The in-place form of any operation.
namespace tensorgrove {

/// Makes `td` hold the header and entries of `result`, which an operation made from it. Nested
/// containers keep their identity. Throws, and changes nothing, if a container to be changed is
/// locked.
TensorDict replace_contents(const char* op, const TensorDict& td, const TensorDict& result);

/// The same for a locked `result`, whose lock and placement `td` takes over.
TensorDict replace_contents_locked(const char* op, const TensorDict& td, const TensorDict& result);

}  // namespace tensorgrove
