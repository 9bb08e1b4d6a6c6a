#pragma once

#include <string_view>

namespace tensorgrove::storage {

/// Throws only if a reader fails in a way that does not name the file.
int count_readers_that_accept(std::string_view bytes);

}  // namespace tensorgrove::storage
