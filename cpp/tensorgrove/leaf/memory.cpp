#include "tensorgrove/leaf/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "tensorgrove/core/pooled.h"

namespace tensorgrove::leaf {
namespace {

constexpr size_t kAlignment = 64;

/// There are eight block sizes for each power of two, so at most an eighth of a block is wasted.
class SizeClass {
 public:
  constexpr explicit SizeClass(size_t number) : number_(number) {}

  static constexpr SizeClass holding(size_t size) {
    const size_t last_line = (size - 1) / kAlignment;
    const size_t shift = std::bit_width(last_line / (2 * kSteps));
    return SizeClass((shift * kSteps) + (last_line >> shift));
  }

  constexpr size_t number() const { return number_; }
  /// The bytes to allocate, including room to align the data.
  constexpr size_t block_size() const {
    const size_t shift = std::max<size_t>(number_ / kSteps, 1) - 1;
    return (((number_ - (shift * kSteps) + 1) << shift) + 1) * kAlignment;
  }

 private:
  static constexpr size_t kSteps = 8;
  size_t number_;
};

using Blocks = FreeLists<SizeClass, SizeClass::holding(kLargestBlock).number() + 1>;

/// Stored just before the data, so that `release` can return the block to its free list.
struct BlockHeader {
  uint8_t offset;
  uint8_t size_class;
  uint16_t most_kept;
};

void release(void* data) {
  const BlockHeader header = static_cast<BlockHeader*>(data)[-1];
  Blocks::give(header.size_class, static_cast<std::byte*>(data) - header.offset, header.most_kept);
}

}  // namespace

c10::DataPtr small_block(size_t size) {
  constexpr size_t kBytesKept = size_t{128} << 10U;
  const SizeClass size_class = SizeClass::holding(size);
  const size_t block_size = size_class.block_size();
  auto* block = static_cast<std::byte*>(Blocks::take(size_class.number(), block_size));
  const size_t offset = kAlignment - (reinterpret_cast<uintptr_t>(block) % kAlignment);
  std::byte* data = block + offset;
  ::new (data - sizeof(BlockHeader))
      BlockHeader{.offset = static_cast<uint8_t>(offset),
                  .size_class = static_cast<uint8_t>(size_class.number()),
                  .most_kept = static_cast<uint16_t>(kBytesKept / block_size)};
  return {data, data, release, c10::kCPU};
}

void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t size) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20U;
  if (std::align(kHugePage, kHugePage, start, size) != nullptr)
    madvise(start, size - (size % kHugePage), MADV_HUGEPAGE);
#endif
}

}  // namespace tensorgrove::leaf
