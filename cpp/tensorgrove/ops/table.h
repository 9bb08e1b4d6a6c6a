#pragma once

#include <string>
#include <vector>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

struct TableOptions {
  /// Joins nested keys into column names. Without one, a nested container is an error, unless
  /// `expand` is set, which implies ".".
  std::optional<std::string> separator;
  /// Make a row of every element of the batch, and a column of every element of a leaf: a vector
  /// `x` gives `x[0]`, `x[1]` and so on. A trailing dimension of size one is dropped first.
  bool expand = false;
};

/// One value for each row: a detached one-dimensional CPU tensor, objects, or records.
struct Column {
  std::string name;
  Tensor numbers;
  std::vector<Object> objects;
  /// The rows of a tensorclass that could not be spread over columns.
  std::vector<TensorDict> records;
};

struct Table {
  int64_t rows = 0;
  std::vector<Column> columns;
};

/// The leaves of `td` as columns, which may share its memory. Throws if a leaf does not hold one
/// value for each row, or if two columns would have the same name.
Table to_table(const TensorDict& td, const TableOptions& options = {});

}  // namespace tensorgrove
