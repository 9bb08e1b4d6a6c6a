#pragma once

#include <filesystem>
#include <functional>

#include "tensorgrove/tables/table.h"

/// Tables as CSV and as JSON records, in UTF-8. Floats have the fewest digits that read back equal.
namespace tensorgrove {

/// Receives the output in chunks, each of which ends with a whole row.
using TextSink = c10::function_ref<void(std::string_view)>;

struct CsvOptions {
  char delimiter = ',';
  /// Put an apostrophe before each text and column name that `looks_like_formula`.
  bool escape_formulas = true;
  /// Write narrower floats as float64, so that they are equal even when they are read as that.
  bool widen_floats = false;
};

/// A header and a line for each row. NaN and none are empty cells.
void write_csv(const Table& table, TextSink sink, const CsvOptions& options = {});
/// Writes the CSV to a file, which is replaced atomically.
void write_csv(const Table& table, const std::filesystem::path& path,
               const CsvOptions& options = {});

/// Whether `text` starts with one of `=+-@`, a tab or a return, after any apostrophes.
bool looks_like_formula(std::string_view text);

struct JsonOptions {
  /// A record on each line, where the default is one array of them.
  bool lines = false;
  /// Encodes an object that is neither text nor none. If unset, its text is written as a string.
  std::function<std::string(const TableColumn&, const Object&)> encode;
};

/// A record for each row. NaN and none are null, and infinity is 1e999, which JSON allows.
void write_json(const Table& table, TextSink sink, const JsonOptions& options = {});

}  // namespace tensorgrove
