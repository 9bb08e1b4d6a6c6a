#pragma once

#include "tensorgrove/tables/nulls.h"
#include "tensorgrove/tables/table.h"

namespace tensorgrove {

struct FromTableOptions {
  /// Splits column names into nested keys. `expand` and `like` imply ".".
  std::optional<std::string> separator;
  /// Undo `TableOptions::expand` by the names: `x[0]`, `x[1]`... become one leaf, and the position
  /// columns of a complete batch become its dimensions.
  bool expand = false;
  /// Undo the expansion exactly, with the keys, dtypes, feature shapes and classes of this
  /// container. Its batch size is used only if it fits the number of rows. Other columns are kept.
  TensorDict like;
  /// Skip the leaves of `like` that have no column, instead of throwing.
  bool partial = false;
  /// Cast all numbers to this dtype as `Tensor::to` does, even where that loses values.
  std::optional<at::ScalarType> dtype;
  Nulls nulls = Nulls::Widen;
  /// Where Nulls::Mask stores, for each entry with nulls, a tensor that is true at its values.
  Path mask_key = "_mask";
  /// Makes an object of a number, for non-tensor data. By default that is its text.
  Object (*box)(const at::Scalar&) = nullptr;
};

/// A container of the columns, which it may share, with a batch element for each row.
TensorDict from_table(Table table, const FromTableOptions& options = {});

}  // namespace tensorgrove
