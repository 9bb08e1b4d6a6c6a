#include "tensorgrove/leaf/memory.h"

#include <array>
#include <cstring>
#include <span>
#include <thread>

#include "support.h"

namespace tensorgrove::leaf {
namespace {

TEST(SmallBlocks, EverySizeIsAlignedAndKeepsItsBytes) {
  // Each size meets blocks that its neighbours have freed.
  for (size_t size = 1; size <= kLargestBlock; size += 1 + (size / 200)) {
    const std::array blocks{small_block(size), small_block(size)};
    std::memset(blocks[0].get(), 0x11, size);
    std::memset(blocks[1].get(), 0xee, size);
    const std::span first(static_cast<const uint8_t*>(blocks[0].get()), size);
    ASSERT_EQ(static_cast<size_t>(std::ranges::count(first, 0x11)), size);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(first.data()) % 64, 0U) << size;
  }
}

TEST(SmallBlocks, ATensorMayOutliveItsThreadAndDieInAnother) {
  const TensorDict td = sample();
  std::vector<TensorDict> copies(50);
  std::thread([&] { std::ranges::generate(copies, [&] { return clone(td); }); }).join();
  const TensorDict kept = copies.back();
  std::thread([&] { copies.clear(); }).join();
  EXPECT_TRUE(kept.tensor({"n", "b"}).equal(counting({4, 3, 2})));
}

}  // namespace
}  // namespace tensorgrove::leaf
