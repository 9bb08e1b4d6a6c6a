#pragma once

#include "tensorgrove/tables/nulls.h"
#include "tensorgrove/tables/table.h"

namespace tensorgrove {

struct FromTableOptions {
  /// Splits column names into nested keys. `expand` and `like` imply ".".
  std::optional<std::string> separator;
  /// Undo `expand` as far as names and values tell: `x[0]`, `x[1]`... become one leaf, and columns
  /// of positions that count through a whole batch become its dimensions.
  bool expand = false;
  /// Undo it exactly, with the keys, dtypes, feature shapes and classes of this container. Its
  /// batch size counts only if it has as many elements as there are rows. Other columns are kept.
  TensorDict like;
  /// Pass over the leaves of `like` that lack a column, where the default throws.
  bool partial = false;
  /// The dtype of all numbers. They are cast as `Tensor::to` does, where `like` would throw.
  std::optional<at::ScalarType> dtype;
  Nulls nulls = Nulls::Widen;
  /// Where Nulls::Mask puts, for each entry with gaps, a tensor that is true where it had a value.
  Path mask_key = "_mask";
  /// Makes an object of a number, for non-tensor data. By default that is its text.
  Object (*box)(const at::Scalar&) = nullptr;
};

/// A container of the columns, which it may share, with a batch element for each row.
TensorDict from_table(Table table, const FromTableOptions& options = {});

}  // namespace tensorgrove
