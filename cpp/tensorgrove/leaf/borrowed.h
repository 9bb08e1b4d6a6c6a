#pragma once

#include <span>

#include "tensorgrove/core/object.h"
#include "tensorgrove/core/shape.h"

/// Tensors over memory that belongs to someone else, such as an object store.
namespace tensorgrove::leaf {

struct Loan {
  std::span<std::byte> memory;
  bool is_read_only;
  /// Keeps the memory alive.
  Object lender;
};

/// Puts the loan's memory in place of that of `fresh`, a new CPU tensor of as many bytes. Read-only
/// memory is copied when something first asks to write, and the tensor's views follow. Returns
/// false, having done nothing, if the memory is aligned worse than torch's own, or is read-only and
/// this release of torch cannot tell of a write.
bool borrow(const Tensor& fresh, Loan loan);

/// Whether the tensor still lies in read-only memory that it has borrowed.
bool is_read_only(const Tensor& tensor);

}  // namespace tensorgrove::leaf
