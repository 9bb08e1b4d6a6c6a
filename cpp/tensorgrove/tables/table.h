#pragma once

#include <string>
#include <vector>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// One value for each row: numbers, objects, or records.
struct TableColumn {
  std::string name;
  /// A detached CPU tensor. It has more than one dimension only on its way to or from Arrow.
  Tensor numbers;
  std::vector<Object> objects;
  /// The rows of a tensorclass that could not be split into columns.
  std::vector<TensorDict> records;
  /// False where the numbers are null, and undefined if none is. A null object is the object none.
  Tensor valid;
  /// The names of the Arrow structs that the column is nested in.
  Path within;
};

struct Table {
  int64_t rows = 0;
  std::vector<TableColumn> columns;
  /// The Arrow structs that have no fields.
  std::vector<Path> empty_groups;
};

struct TableOptions {
  /// Joins nested keys into column names. Without one, a nested container is an error, unless
  /// `expand` is set, which implies ".".
  std::optional<std::string> separator;
  /// Make a row of every element of the batch, and a column of every element of a leaf: a vector
  /// `x` gives `x[0]`, `x[1]` and so on. A trailing dimension of size one is dropped first.
  bool expand = false;
  /// The table is for a DataFrame, which can hold records and complex numbers and has an index.
  /// Otherwise `expand` splits a complex `z` into `z.real` and `z.imag`, and starts the table of a
  /// batch of several dimensions with a column for each: `[time]` if named, else such as `[0]`.
  bool for_frame = false;
  /// Keep a tensor with features, or a jagged one, as one column. Only Arrow can hold such a table.
  bool keeps_arrays = false;
};

/// The leaves of `td` as columns, which may share its memory. Throws if a leaf does not hold one
/// value for each row, or if two columns would have the same name.
Table to_table(const char* op, const TensorDict& td, const TableOptions& options = {});

// The naming convention of `expand`, which `from_table` shares.

/// The feature shape of the leaf `value`, of which each element gets a column.
c10::DimVector expanded_shape(const Value& value, size_t batch_dims);
/// `name[i,j]` for element `flat` of an array of that shape.
std::string element_name(const std::string& name, c10::IntArrayRef shape, int64_t flat);
/// The position along `dim` of each element of a batch, in row-major order.
Tensor batch_positions(c10::IntArrayRef batch, size_t dim);

}  // namespace tensorgrove
