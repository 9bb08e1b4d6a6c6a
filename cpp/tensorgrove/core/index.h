#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <utility>
#include <variant>

namespace tensorgrove {

using at::Tensor;

/// `start:stop:step`, with Python's rules for missing and negative bounds.
struct Slice {
  std::optional<c10::SymInt> start;
  std::optional<c10::SymInt> stop;
  int64_t step = 1;
};

/// Python's `None` in an index.
struct NewAxis {};

/// Python's `...`. It spans batch dimensions only.
struct Ellipsis {};

/// One item of an index. A tensor holds positions or, if it is boolean, a mask.
using IndexItem = std::variant<c10::SymInt, Slice, NewAxis, Ellipsis, Tensor>;
using Index = c10::SmallVector<IndexItem, 3>;
using IndexRef = c10::ArrayRef<IndexItem>;

/// The index that has `item` for dimension `dim`, and keeps those before it whole.
inline Index along_dim(size_t dim, IndexItem item) {
  Index where(dim, Slice());
  where.push_back(std::move(item));
  return where;
}

}  // namespace tensorgrove
