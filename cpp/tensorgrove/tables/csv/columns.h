#pragma once

#include <functional>
#include <unordered_map>

#include "tensorgrove/tables/csv/number_format.h"
#include "tensorgrove/tables/csv/tokenizer.h"

/// What the cells of a CSV file mean: numbers with which marks, or text.
namespace tensorgrove {

/// What a template says of a column.
struct ColumnHint {
  /// None for objects.
  std::optional<at::ScalarType> dtype;
  /// Cells that spell numbers are text too.
  bool is_text = false;
  /// An empty cell is empty text, and no gap.
  bool keeps_empty = false;
};

struct SheetOptions {
  std::string delimiter = ",";
  /// By default they are found for each column.
  std::optional<NumberFormat> marks;
  /// The dtype that columns without a hint will be given.
  std::optional<at::ScalarType> dtype;
  std::unordered_map<std::string, ColumnHint> hints;
  /// Drop an apostrophe from each text that `looks_like_formula`.
  bool escape_formulas = true;
  std::function<Object(std::string_view)> make_text = [](std::string_view text) {
    return Object(std::string(text));
  };
  /// A cell as messages spell it.
  std::function<std::string(std::string_view)> show = [](std::string_view cell) {
    return c10::str('"', cell, '"');
  };
  /// Hears of what was read in one way and may have been meant in another.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
};

/// The first columns of `sheet`, one for each name. Throws if a number can be read in two ways.
Table read_columns(const CsvTokenizer& sheet, std::span<const std::string> names,
                   const SheetOptions& options = {});

}  // namespace tensorgrove
