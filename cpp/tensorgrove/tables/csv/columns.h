#pragma once

#include <functional>
#include <unordered_map>

#include "tensorgrove/tables/csv/number_format.h"
#include "tensorgrove/tables/csv/tokenizer.h"

/// Decides whether each CSV column is text or numbers, and in which number format.
namespace tensorgrove {

/// What the `like` container says of a column.
struct ColumnHint {
  /// None for objects.
  std::optional<at::ScalarType> dtype;
  /// Even cells that look like numbers are text.
  bool is_text = false;
  /// An empty cell is empty text, not null.
  bool keeps_empty = false;
};

struct CsvReadOptions {
  std::string delimiter = ",";
  /// By default it is detected for each column.
  std::optional<NumberFormat> number_format;
  /// The dtype that columns without a hint will be given.
  std::optional<at::ScalarType> dtype;
  std::unordered_map<std::string, ColumnHint> hints;
  /// Drop an apostrophe from each text that `looks_like_formula`.
  bool escape_formulas = true;
  std::function<Object(std::string_view)> make_text = [](std::string_view text) {
    return Object(std::string(text));
  };
  /// Formats a cell for an error message.
  std::function<std::string(std::string_view)> show = [](std::string_view cell) {
    return c10::str('"', cell, '"');
  };
  /// Called when a guess was made that may be wrong.
  std::function<void(const std::string&)> warn = [](const std::string&) {};
};

/// Converts the tokenizer's first columns, one for each name. Throws if a number is ambiguous.
Table read_columns(const CsvTokenizer& tokenizer, std::span<const std::string> names,
                   const CsvReadOptions& options = {});

}  // namespace tensorgrove
