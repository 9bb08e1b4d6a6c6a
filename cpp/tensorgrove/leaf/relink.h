#pragma once

#include <optional>

#include "tensorgrove/core/non_tensor.h"

namespace tensorgrove::leaf {

/// The view of `source` that equals `copy`, to restore sharing after unpickling. `layout` gives the
/// positions of its elements in `source`, in row-major order. Nothing if there is no such view.
std::optional<ObjectArray> relinked(const ObjectArray& copy, const ObjectArray& source,
                                    const Layout& layout);

}  // namespace tensorgrove::leaf
