#pragma once

#include <span>

#include "tensorgrove/tables/table.h"

/// Parses the cells of a CSV column as numbers.
namespace tensorgrove {

/// What the caller knows of a column.
enum class Expected : uint8_t {
  Anything,
  /// Numbers, so that "007" is 7 and not text.
  Numbers,
  /// Floats, so that large integers may be rounded too.
  Floats,
};

/// Parses a column, whose `numbers` are undefined if it is text. It is bool if all cells are true
/// or false, in any case; int64 or else uint64 if all are integers; and otherwise float64. Integers
/// with leading zeros or over 64 bits are text. Throws if float64 would round an integer.
TableColumn parse_cells(std::string name, std::span<const std::string_view> cells,
                        Expected expected = Expected::Anything);

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Whether `cell` is the lower-case `word`, in any case.
bool equals_ignoring_case(std::string_view cell, std::string_view word);

/// Whether a cell is a decimal number or infinite, with any spaces around it.
bool is_number(std::string_view cell);

/// Whether a cell in a numeric column means null, as an empty one, "NA" and "null" do.
bool is_null_cell(std::string_view cell);

}  // namespace tensorgrove
