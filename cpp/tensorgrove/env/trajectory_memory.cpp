#include "tensorgrove/env/trajectory_memory.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <list>
#include <mutex>

#include "tensorgrove/leaf/memory.h"

namespace tensorgrove {
namespace {

constexpr size_t kMostKept = size_t{64} << 20U;

struct Block {
  c10::DataPtr memory;
  size_t size;
};

/// Nobody waits for its lock, which a thread may have held when the process was forked.
struct FreeBlocks {
  std::mutex mutex;
  /// The oldest comes first.
  std::list<Block> list;
  size_t size = 0;
};

FreeBlocks& free_blocks() {
  // Never destroyed, since tensors may be freed at exit.
  static auto& blocks = *new FreeBlocks();
  return blocks;
}

/// The context of a block in use is a list of just that block, so that freeing allocates nothing.
void release(void* context) {
  const std::unique_ptr<std::list<Block>> own(static_cast<std::list<Block>*>(context));
  FreeBlocks& blocks = free_blocks();
  const std::unique_lock lock(blocks.mutex, std::try_to_lock);
  if (!lock) return;
  blocks.size += own->front().size;
  blocks.list.splice(blocks.list.end(), *own);
  for (; blocks.size > kMostKept; blocks.list.pop_front()) blocks.size -= blocks.list.front().size;
}

}  // namespace

Tensor allocate_trajectory(c10::IntArrayRef sizes, at::ScalarType dtype) {
  const size_t size = at::detail::computeStorageNbytesContiguous(sizes, c10::elementSize(dtype));
  if (size <= leaf::kLargestBlock || size > kMostKept) return leaf::allocate(sizes, dtype);
  auto own = std::make_unique<std::list<Block>>();
  FreeBlocks& blocks = free_blocks();
  if (const std::unique_lock lock(blocks.mutex, std::try_to_lock); lock) {
    if (const auto found = std::ranges::find(blocks.list, size, &Block::size);
        found != blocks.list.end()) {
      own->splice(own->end(), blocks.list, found);
      blocks.size -= size;
    }
  }
  if (own->empty()) {
    own->push_back({c10::GetCPUAllocator()->allocate(size), size});
    leaf::prefer_huge_pages(own->front().memory.get(), size);
  }
  void* data = own->front().memory.get();
  return leaf::over({c10::Storage::use_byte_size_t(), size,
                     c10::DataPtr(data, own.release(), release, c10::kCPU), c10::GetCPUAllocator(),
                     /*resizable=*/true},
                    0, sizes, dtype);
}

}  // namespace tensorgrove
