#pragma once

#include "tensorgrove/leaf/route.h"

/// Tensors that are one value for a whole batch.
namespace tensorgrove::leaf {

/// Whether both have the same shape and values. NaN equals NaN.
bool has_same_values(const Tensor& a, const Tensor& b);

/// Throws unless `a` and `b`, the entries at `trail` of containers being combined, are both
/// unbatched and have the same values.
void check_same_unbatched(const char* op, const Trail& trail, const Tensor& a, const Tensor& b);

}  // namespace tensorgrove::leaf
