#pragma once

#include <string>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// A collapsible tree, for notebooks. It needs no script and reads no tensor.
std::string to_html(const TensorDict& td);

std::string escape_html(std::string_view text);

}  // namespace tensorgrove
