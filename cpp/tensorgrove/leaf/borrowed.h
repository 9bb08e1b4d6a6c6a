#pragma once

#include <span>

#include "tensorgrove/core/object.h"
#include "tensorgrove/core/shape.h"

/// Tensors over memory that belongs to someone else, such as an object store.
namespace tensorgrove::leaf {

struct Loan {
  std::span<const std::byte> memory;
  /// Keeps the memory alive.
  Object lender;
};

/// Puts the loan's memory in place of that of `fresh`, a new CPU tensor of as many bytes. It is
/// copied when something first asks to write, and the tensor's views follow. Returns false, having
/// done nothing, if the memory is aligned worse than torch's own, or this release of torch cannot
/// tell of a write.
bool borrow(const Tensor& fresh, const Loan& loan);

}  // namespace tensorgrove::leaf
