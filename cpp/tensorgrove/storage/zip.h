#pragma once

#include <map>

#include "tensorgrove/storage/compression.h"
#include "tensorgrove/storage/content.h"

/// Reads and writes ZIP files. General libraries neither align nor locate entries, as mmap needs.
namespace tensorgrove::storage {

class ZipWriter {
 public:
  explicit ZipWriter(File& file) : file_(file) {}

  /// A stored entry starts at a multiple of 64 bytes.
  void add(const std::string& name, const Content& content,
           Compression method = Compression::Stored, std::optional<int> level = {});
  void finish();

 private:
  uint32_t write_data(const Content& content, Compression method, std::optional<int> level);

  File& file_;
  std::string directory_;
  uint64_t count_ = 0;
};

class ZipReader {
 public:
  struct Entry {
    Compression method;
    uint32_t crc;
    int64_t size;
    /// Where its data lies in the file.
    int64_t offset;
    int64_t packed_size;
    /// The offsets of its checksum in the local and in the central header.
    std::array<int64_t, 2> crc_offsets;
  };

  /// Throws unless `bytes`, which must outlive this, are a whole ZIP file with safe names.
  explicit ZipReader(Bytes bytes);

  /// The files by name, without folders.
  const std::map<std::string, Entry, std::less<>>& entries() const { return entries_; }
  Bytes packed(const Entry& entry) const { return bytes_.substr(entry.offset, entry.packed_size); }
  /// Passes the entry's bytes to `take`, and then throws if its checksum is wrong.
  void extract(const Entry& entry, ByteSink take) const;

 private:
  Bytes bytes_;
  std::map<std::string, Entry, std::less<>> entries_;
};

/// The low `width` bytes of `value`, least significant first.
std::string little_endian(uint64_t value, size_t width);
/// The inverse. Throws if that is not within `bytes`, or does not fit an int64.
int64_t read_little_endian(Bytes bytes, int64_t offset, size_t width);

}  // namespace tensorgrove::storage
