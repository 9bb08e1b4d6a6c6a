#pragma once

#include <c10/core/Allocator.h>

/// Memory for the tensors of the direct route.
namespace tensorgrove::leaf {

/// Up to this many bytes, torch's allocator costs more than filling the tensor.
inline constexpr size_t kLargestBlock = size_t{64} << 10U;

/// Allocates 1 to kLargestBlock bytes, aligned as torch does, since BLAS may round differently at
/// another alignment. A thread keeps up to 8 MiB of freed blocks for reuse.
c10::DataPtr small_block(size_t size);

/// Asks for huge pages for the aligned part of newly allocated memory. The system may decline.
void prefer_huge_pages(void* start, size_t size);

}  // namespace tensorgrove::leaf
