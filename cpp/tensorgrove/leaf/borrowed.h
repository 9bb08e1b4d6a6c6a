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

/// Makes `fresh`, a new CPU tensor of the same byte size, use the loan's memory, copy-on-write.
/// Returns false and does nothing if the memory is less aligned than torch's own, or if this
/// release of torch has no hook for writes.
bool borrow(const Tensor& fresh, const Loan& loan);

}  // namespace tensorgrove::leaf
