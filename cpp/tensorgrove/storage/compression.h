#pragma once

#include <c10/util/FunctionRef.h>

#include <memory>
#include <span>

#include "tensorgrove/storage/files.h"

namespace tensorgrove::storage {

/// With their numbers in a ZIP file. The last two need their libraries when tensorgrove is built.
// NOLINTNEXTLINE(performance-enum-size): a file may state any of 16 bits
enum class Compression : uint16_t { Stored = 0, Deflate = 8, Bzip2 = 12, Lzma = 14 };

class Coder;

class Compressor {
 public:
  /// `take` must outlive this.
  Compressor(Compression method, std::optional<int> level, c10::function_ref<void(Bytes)> take);
  Compressor(const Compressor&) = delete;
  Compressor& operator=(const Compressor&) = delete;
  ~Compressor();

  void write(Bytes bytes) { pump(bytes, false); }
  void finish() { pump({}, true); }

 private:
  void pump(Bytes bytes, bool is_last);

  std::unique_ptr<Coder> coder_;
  c10::function_ref<void(Bytes)> take_;
  std::string buffer_;
};

/// Gives the first `size` bytes to `take`. Throws if the data is damaged or has fewer.
void decompress(Compression method, Bytes packed, int64_t size,
                c10::function_ref<void(Bytes)> take);

/// The CRC-32 of what had `crc`, followed by `bytes`.
uint32_t checksum(uint32_t crc, Bytes bytes);
/// The CRC-32 of `count` zeros alone.
uint32_t checksum_of_zeros(int64_t count);

}  // namespace tensorgrove::storage
