#pragma once

#include "tensorgrove/storage/files.h"

namespace tensorgrove::storage {

/// The values are ZIP's method numbers. Bzip2 and Lzma work only if built with their libraries.
// NOLINTNEXTLINE(performance-enum-size): a file may state any of 16 bits
enum class Compression : uint16_t { Stored = 0, Deflate = 8, Bzip2 = 12, Lzma = 14 };

/// Passes the compressed form of the bytes that `produce` gives its sink to `take`.
void compress(Compression method, std::optional<int> level,
              c10::function_ref<void(ByteSink)> produce, ByteSink take);

/// Passes the first `size` decompressed bytes to `take`. Throws if the data is damaged or short.
void decompress(Compression method, Bytes packed, int64_t size, ByteSink take);

/// Extends the CRC-32 `crc` over `bytes`.
uint32_t checksum(uint32_t crc, Bytes bytes);
/// The CRC-32 of `count` zero bytes, computed without reading them.
uint32_t checksum_of_zeros(int64_t count);

}  // namespace tensorgrove::storage
