#pragma once

#include "tensorgrove/core/index.h"

/// Tensors whose pages take no room until they are written.
namespace tensorgrove::replay {

/// Such a tensor in private memory.
Tensor reserve_memory(c10::IntArrayRef sizes, at::ScalarType dtype);

/// If `tensor` is in a mapped file, gives its rows from `first` to `end` their room on the disk.
/// That throws if the disk is full, where a write would end the process. It needs Linux 5.14.
void claim_disk_space(const Tensor& tensor, int64_t first, int64_t end);

}  // namespace tensorgrove::replay
