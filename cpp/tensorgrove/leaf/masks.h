#pragma once

#include "tensorgrove/leaf/route.h"

/// Flags and masks. An environment works on a few small ones at every step.
namespace tensorgrove::leaf {

/// `a | b`, as booleans.
Tensor either(const Router& router, const Tensor& a, const Tensor& b);

/// Whether any element of `flags` is set, for each position of its first `rank` dimensions.
Tensor any_in_rows(const Router& router, const Tensor& flags, size_t rank);

/// `chosen` where the mask `rows`, which spans the leading dimensions, is true. Elsewhere `other`,
/// which has the same shape, or zeros if it is undefined.
Tensor choose_rows(const Router& router, const Tensor& rows, const Tensor& chosen,
                   const Tensor& other);

}  // namespace tensorgrove::leaf
