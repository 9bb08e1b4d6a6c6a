#pragma once

#include "tensorgrove/tables/csv/cells.h"

/// Numbers as people punctuate them: 1.234,5 and 1,234.5.
namespace tensorgrove {

/// Characters in UTF-8: the decimal mark, and those that may part thousands.
struct NumberFormat {
  std::string decimal;
  std::vector<std::string> thousands;

  /// A comma or a point, with the other one or any space between thousands.
  static NumberFormat usual(char decimal);
};

/// `parse_cells` for cells that are all gaps, or numbers with those marks. A minus may be U+2212.
TableColumn parse_marked_cells(std::string name, std::span<const std::string_view> cells,
                               const NumberFormat& marks, Expected expected);

/// Whether a cell is like 1,234, which can be read in two ways.
bool may_part_thousands(std::string_view cell, char mark);

/// Whether a cell is a number, with a point or a comma as its decimal mark.
bool is_number_with_either_mark(std::string_view cell);

/// A cell without the tabs and spaces around it, which may be non-breaking.
std::string_view without_spaces(std::string_view cell);

/// A cell without the spaces, currency signs and percent signs around it.
std::string_view without_units(std::string_view cell);

}  // namespace tensorgrove
