#pragma once

#include <optional>

#include "tensorgrove/core/non_tensor.h"

namespace tensorgrove::leaf {

/// `copy` as a view of `source` again. `layout` says where its elements lie among those of
/// `source`, counted in row-major order. Nothing if no view of `source` has just those elements.
std::optional<ObjectArray> relinked(const ObjectArray& copy, const ObjectArray& source,
                                    const Layout& layout);

}  // namespace tensorgrove::leaf
