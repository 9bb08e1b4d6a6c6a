#pragma once

#include "tensorgrove/core/node.h"

/// Joining containers that have the same keys. Leaves are paired by key, and copied. With a lazy
/// stack among the parts, the result is one too.
namespace tensorgrove {

/// `parts`, which have one batch size, along a new batch dimension.
TensorDict stack(c10::ArrayRef<TensorDict> parts, int64_t dim = 0);

/// Like `stack`, but lazy at each level where keys or shapes differ.
TensorDict maybe_dense_stack(c10::ArrayRef<TensorDict> parts, int64_t dim = 0);

/// `parts` along an existing batch dimension.
TensorDict cat(c10::ArrayRef<TensorDict> parts, int64_t dim = 0);

/// Writes `result` to an `out=` argument: entries that `out` has are written in place, and the
/// others are added. Throws, and changes nothing, if the batch sizes differ.
TensorDict write_out(const char* op, const TensorDict& out, const TensorDict& result);

}  // namespace tensorgrove
