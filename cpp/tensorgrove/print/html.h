#pragma once

#include <string>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// A collapsible tree, for notebooks. It needs no script, and reads only the first few elements of
/// each tensor.
std::string to_html(const TensorDict& td);

/// A number of bytes for people to read, such as "1.5 KiB".
std::string size_text(double bytes);

std::string escape_html(std::string_view text);

}  // namespace tensorgrove
