#pragma once

#include <span>

#include "tensorgrove/tables/table.h"

/// The values that the cells of a CSV file spell.
namespace tensorgrove {

/// What the caller knows of a column.
enum class Expected : uint8_t {
  Anything,
  /// Numbers, so that leading zeros mean nothing.
  Numbers,
  /// The same, and they may be rounded.
  Floats,
};

/// The numbers and gaps of a column, or none if it is text. It is bool if all cells are true or
/// false, in any case; int64 or else uint64 if all are integers; and otherwise float64. Integers
/// with leading zeros, or past 64 bits, are text. Throws if float64 would round an integer.
TableColumn parse_cells(std::string name, std::span<const std::string_view> cells,
                        Expected expected = Expected::Anything);

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Whether `cell` is the lower-case `word`, in any case.
bool spells(std::string_view cell, std::string_view word);

/// Whether a cell is a decimal number or infinite, with any spaces around it.
bool is_number(std::string_view cell);

/// Whether a cell among numbers stands for a gap, as an empty one, "NA" and "null" do.
bool is_gap(std::string_view cell);

}  // namespace tensorgrove
