#pragma once

#include "tensorgrove/leaf/route.h"

/// Tensors that are one value for a whole batch.
namespace tensorgrove::leaf {

/// Whether both have one shape and the same numbers, so that either can stand for the other.
bool has_same_values(const Tensor& a, const Tensor& b);

/// Throws unless `a` and `b`, the entries at `trail` of rows that are put together, are both
/// unbatched and have the same values.
void check_same_unbatched(const char* op, const Trail& trail, const Tensor& a, const Tensor& b);

}  // namespace tensorgrove::leaf
