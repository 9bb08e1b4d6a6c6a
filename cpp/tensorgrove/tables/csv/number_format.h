#pragma once

#include "tensorgrove/tables/csv/cells.h"

/// Numbers with decimal and thousands separators: 1.234,5 and 1,234.5.
namespace tensorgrove {

/// The decimal separator, and the accepted thousands separators, in UTF-8.
struct NumberFormat {
  std::string decimal;
  std::vector<std::string> thousands;

  /// A comma or a point, with the other one or any space between thousands.
  static NumberFormat usual(char decimal);
};

/// `parse_cells` for numbers in that format. A minus may be U+2212.
TableColumn parse_formatted_cells(std::string name, std::span<const std::string_view> cells,
                                  const NumberFormat& number_format, Expected expected);

/// Whether a cell is like 1,234, which can be read in two ways.
bool may_group_thousands(std::string_view cell, char mark);

/// Whether a cell is a number, with a point or a comma as its decimal mark.
bool is_number_with_either_mark(std::string_view cell);

/// A cell without the tabs and spaces around it, which may be non-breaking.
std::string_view without_spaces(std::string_view cell);

/// A cell without the spaces, currency signs and percent signs around it.
std::string_view without_units(std::string_view cell);

}  // namespace tensorgrove
