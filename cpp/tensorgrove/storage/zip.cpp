#include "tensorgrove/storage/zip.h"

#include <future>

namespace tensorgrove::storage {
namespace {

constexpr Bytes kLocal = "PK\3\4";
constexpr Bytes kCentral = "PK\1\2";
constexpr Bytes kEnd = "PK\5\6";
constexpr Bytes kEnd64 = "PK\6\6";
constexpr Bytes kLocator64 = "PK\6\7";
constexpr int64_t kLocalSize = 30;
constexpr int64_t kCentralSize = 46;
constexpr int64_t kEndSize = 22;
constexpr int64_t kLocatorSize = 20;
/// In a 32-bit field, it means that the value is in the ZIP64 extra block, whose id is 1.
constexpr int64_t kWide = 0xFFFFFFFF;
constexpr uint64_t kVersion64 = 45;

/// Concatenates little-endian fields, each given as a value and its width in bytes.
std::string fields(std::initializer_list<std::pair<uint64_t, size_t>> values) {
  std::string bytes;
  for (const auto& [value, width] : values) bytes += little_endian(value, width);
  return bytes;
}

/// What the local and the central header share. The date is fixed, so that output is reproducible.
std::string common_fields(Compression method, uint32_t crc, size_t name_size, size_t extra_size) {
  constexpr uint64_t kUtf8 = 0x800;
  constexpr uint64_t kHasEndMarker = 2;
  constexpr uint64_t kFirstOf1980 = 0x21;
  const bool is_lzma = method == Compression::Lzma;
  return fields({{is_lzma                        ? 63
                  : method == Compression::Bzip2 ? 46
                                                 : kVersion64,
                  2},
                 {is_lzma ? kUtf8 | kHasEndMarker : kUtf8, 2},
                 {static_cast<uint64_t>(method), 2},
                 {0, 2},
                 {kFirstOf1980, 2},
                 {crc, 4},
                 {kWide, 4},
                 {kWide, 4},
                 {name_size, 2},
                 {extra_size, 2}});
}

[[noreturn]] void fail_truncated() {
  fail(ErrorKind::Value, "the archive is cut short or damaged");
}

Bytes part_of(Bytes bytes, int64_t offset, int64_t size) {
  if (offset < 0 || offset > std::ssize(bytes) || size > std::ssize(bytes) - offset)
    fail_truncated();
  return bytes.substr(offset, size);
}

Bytes record_at(Bytes bytes, int64_t offset, Bytes signature) {
  if (part_of(bytes, offset, 4) != signature) fail_truncated();
  return bytes.substr(offset);
}

/// The number of entries, and where the central directory starts.
std::pair<int64_t, int64_t> find_directory(Bytes bytes) {
  const int64_t last = std::ssize(bytes) - kEndSize;
  for (int64_t at = last; at >= std::max<int64_t>(last - UINT16_MAX, 0); --at) {
    const Bytes end = bytes.substr(at);
    if (!end.starts_with(kEnd) || read_little_endian(end, 20, 2) != last - at) continue;
    if (at < kLocatorSize || !bytes.substr(at - kLocatorSize).starts_with(kLocator64))
      return {read_little_endian(end, 10, 2), read_little_endian(end, 16, 4)};
    const Bytes wide =
        record_at(bytes, read_little_endian(bytes, at - kLocatorSize + 8, 8), kEnd64);
    return {read_little_endian(wide, 32, 8), read_little_endian(wide, 48, 8)};
  }
  fail(ErrorKind::Value, "it is not an archive, or it is cut short");
}

Bytes wide_block(Bytes extra) {
  while (extra.size() >= 4) {
    const Bytes block = part_of(extra, 4, read_little_endian(extra, 2, 2));
    if (read_little_endian(extra, 0, 2) == 1) return block;
    extra.remove_prefix(4 + block.size());
  }
  return {};
}

}  // namespace

std::string little_endian(uint64_t value, size_t width) {
  std::string bytes;
  for (; bytes.size() < width; value >>= 8U) bytes += static_cast<char>(value);
  return bytes;
}

int64_t read_little_endian(Bytes bytes, int64_t offset, size_t width) {
  const Bytes field = part_of(bytes, offset, static_cast<int64_t>(width));
  uint64_t value = 0;
  for (size_t at = width; at-- > 0;) value = (value << 8U) | static_cast<uint8_t>(field[at]);
  if (value > INT64_MAX) fail_truncated();
  return static_cast<int64_t>(value);
}

uint32_t ZipWriter::write_data(const Content& content, Compression method,
                               std::optional<int> level) {
  uint32_t crc = 0;
  const auto append = [&](Bytes bytes) { file_.append(bytes); };
  if (method != Compression::Stored) {
    const auto produce = [&](ByteSink sink) {
      content.stream([&](Bytes bytes) {
        crc = checksum(crc, bytes);
        sink(bytes);
      });
    };
    compress(method, level, produce, append);
  } else if (content.is_zeros()) {
    content.append_to(file_);
    crc = checksum_of_zeros(content.size());
  } else {
    content.stream([&](Bytes bytes) {
      constexpr size_t kWorthAThread = size_t{1} << 20U;
      auto summed =
          std::async(bytes.size() < kWorthAThread ? std::launch::deferred : std::launch::async,
                     checksum, crc, bytes);
      append(bytes);
      crc = summed.get();
    });
  }
  return crc;
}

void ZipWriter::add(const std::string& name, const Content& content, Compression method,
                    std::optional<int> level) {
  constexpr uint64_t kAlignment = 64;
  constexpr uint64_t kPaddingId = 0x6474;
  constexpr size_t kBlocks = 4 + 20;
  if (name.size() > UINT16_MAX) fail_system(name, std::errc::filename_too_long);
  const int64_t start = file_.end();
  const size_t unpadded = kLocalSize + name.size() + kBlocks;
  const size_t padding = (kAlignment - ((start + unpadded) % kAlignment)) % kAlignment;
  file_.append(std::string(unpadded + padding, '\0'));
  const int64_t data = file_.end();
  const uint32_t crc = write_data(content, method, level);
  const std::string sizes = fields({{content.size(), 8}, {file_.end() - data, 8}});

  file_.write_at(start, std::string(kLocal) +
                            common_fields(method, crc, name.size(), kBlocks + padding) + name +
                            fields({{kPaddingId, 2}, {padding, 2}, {0, padding}, {1, 2}, {16, 2}}) +
                            sizes);
  constexpr uint64_t kMadeOnUnix = 0x300 + kVersion64;
  constexpr uint64_t kPermissions = uint64_t{0100644} << 16U;
  directory_ += std::string(kCentral) + little_endian(kMadeOnUnix, 2) +
                common_fields(method, crc, name.size(), 28) +
                fields({{0, 6}, {kPermissions, 4}, {kWide, 4}}) + name + fields({{1, 2}, {24, 2}}) +
                sizes + little_endian(start, 8);
  ++count_;
}

void ZipWriter::finish() {
  const int64_t start = file_.end();
  file_.append(directory_);
  const uint64_t few = std::min<uint64_t>(count_, UINT16_MAX);
  file_.append(std::string(kEnd64) +
               fields({{44, 8},
                       {kVersion64, 2},
                       {kVersion64, 2},
                       {0, 8},
                       {count_, 8},
                       {count_, 8},
                       {directory_.size(), 8},
                       {start, 8}}) +
               std::string(kLocator64) + fields({{0, 4}, {file_.end(), 8}, {1, 4}}) +
               std::string(kEnd) +
               fields({{0, 4},
                       {few, 2},
                       {few, 2},
                       {std::min(std::ssize(directory_), kWide), 4},
                       {std::min(start, kWide), 4},
                       {0, 2}}));
}

ZipReader::ZipReader(Bytes bytes) : bytes_(bytes) {
  auto [count, at] = find_directory(bytes);
  int64_t claimed = 0;
  for (; count > 0; --count) {
    const Bytes record = record_at(bytes, at, kCentral);
    const auto field = [&](int64_t offset, size_t width) {
      return read_little_endian(record, offset, width);
    };
    const Bytes name = part_of(record, kCentralSize, field(28, 2));
    const Bytes wide = wide_block(part_of(record, kCentralSize + field(28, 2), field(30, 2)));
    int64_t taken = 0;
    const auto widened = [&](int64_t offset) {
      return field(offset, 4) != kWide ? field(offset, 4)
                                       : read_little_endian(wide, 8 * taken++, 8);
    };
    const int64_t size = widened(24);
    const int64_t packed_size = widened(20);
    const int64_t start = widened(42);
    const Bytes local = record_at(bytes, start, kLocal);
    const Entry entry{.method = static_cast<Compression>(field(10, 2)),
                      .crc = static_cast<uint32_t>(field(16, 4)),
                      .size = size,
                      .offset = start + kLocalSize + read_little_endian(local, 26, 2) +
                                read_little_endian(local, 28, 2),
                      .packed_size = packed_size,
                      .crc_offsets = {start + 14, at + 16}};
    // Entries that overlap could make a small file unpack to any size.
    claimed += std::ssize(part_of(bytes, entry.offset, packed_size));
    if (claimed > std::ssize(bytes) || (entry.method == Compression::Stored && size != packed_size))
      fail_truncated();
    if (!stays_inside(name)) fail(ErrorKind::Value, "its entry \"", name, "\" leads outside it");
    if (field(8, 2) % 2 != 0) fail(ErrorKind::Value, "its entry \"", name, "\" is encrypted");
    if (!name.ends_with('/') && !entries_.emplace(name, entry).second)
      fail(ErrorKind::Value, "its entry \"", name, "\" appears twice");
    at += kCentralSize + field(28, 2) + field(30, 2) + field(32, 2);
  }
}

void ZipReader::extract(const Entry& entry, ByteSink take) const {
  uint32_t crc = 0;
  const auto sum_and_take = [&](Bytes bytes) {
    crc = checksum(crc, bytes);
    take(bytes);
  };
  if (entry.method == Compression::Stored)
    sum_and_take(packed(entry));
  else
    decompress(entry.method, packed(entry), entry.size, sum_and_take);
  if (crc != entry.crc)
    fail(ErrorKind::Value,
         "its checksum is wrong. If the archive was written in place, call "
         "refresh_archive_checksums().");
}

}  // namespace tensorgrove::storage
