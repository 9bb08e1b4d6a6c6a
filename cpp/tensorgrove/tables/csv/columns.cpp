#include "tensorgrove/tables/csv/columns.h"

#include <set>

#include "tensorgrove/tables/text.h"

namespace tensorgrove {
namespace {

using Cells = CsvTokenizer::Cells;

/// How many cells are sampled to judge whether a text column is mostly numbers.
constexpr size_t kSample = 200;

bool has(std::string_view cell, char c) { return cell.find(c) != std::string_view::npos; }

bool any_has(Cells cells, char c) {
  return std::ranges::any_of(cells, [=](std::string_view cell) { return has(cell, c); });
}

bool is_ascii(std::string_view cell) {
  return std::ranges::all_of(cell, [](unsigned char c) { return c < 0x80; });
}

/// Whether a cell starts with a letter and is not "true", "inf" or the like, so it must be text.
bool is_word(std::string_view cell) {
  const bool starts_with_letter =
      (cell[0] >= 'a' && cell[0] <= 'z') || (cell[0] >= 'A' && cell[0] <= 'Z');
  const std::string_view word = without_spaces(cell);
  return starts_with_letter && !parse_cells("", {&word, 1}).numbers.defined();
}

/// The first row that has `mark`, if all such rows are ambiguous, as 1,234 is.
std::optional<size_t> first_ambiguous_row(Cells cells, char mark) {
  std::optional<size_t> first;
  for (size_t row = 0; row < cells.size(); ++row) {
    if (!has(cells[row], mark)) continue;
    if (!may_group_thousands(cells[row], mark)) return std::nullopt;
    if (!first) first = row;
  }
  return first;
}

bool is_mostly_numbers(Cells cells) {
  int64_t lead = 0;
  for (const std::string_view cell : cells.first(std::min(cells.size(), kSample))) {
    if (!is_null_cell(cell)) lead += is_number_with_either_mark(without_units(cell)) ? 1 : -1;
  }
  return lead > 0;
}

bool names_totals(std::string_view cell) {
  cell.remove_prefix(std::min(cell.find_first_not_of(" :"), cell.size()));
  cell = cell.substr(0, cell.find_last_not_of(" :") + 1);
  return equals_ignoring_case(cell, "total") || equals_ignoring_case(cell, "totals") ||
         equals_ignoring_case(cell, "sum");
}

Expected expected_of(std::optional<at::ScalarType> dtype) {
  if (!dtype) return Expected::Anything;
  return at::isFloatingType(*dtype) ? Expected::Floats : Expected::Numbers;
}

class Reader {
 public:
  Reader(const CsvTokenizer& tokenizer, const CsvReadOptions& options)
      : tokenizer_(tokenizer), options_(options) {}

  Table read(std::span<const std::string> names) {
    Table table{.rows = std::ssize(tokenizer_.row_lines())};
    for (size_t at = 0; at < names.size(); ++at) table.columns.push_back(column(at, names[at]));
    if (!with_commas_.empty()) check_separators(table);
    if (options_.hints.empty() && names.size() > 1 && table.rows > 0 &&
        names_totals(tokenizer_.column(0).back())) {
      options_.warn(c10::str("line ", tokenizer_.row_lines().back(),
                             " looks like totals, and was read as a row"));
    }
    return table;
  }

 private:
  TableColumn column(size_t at, const std::string& name) {
    const auto found = options_.hints.find(name);
    const bool has_hint = found != options_.hints.end();
    const ColumnHint hint = has_hint ? found->second : ColumnHint();
    if (!hint.is_text) {
      TableColumn parsed = numbers(at, name, expected_of(hint.dtype ? hint.dtype : options_.dtype));
      if (parsed.numbers.defined()) return parsed;
    }
    const Cells cells = tokenizer_.column(at);
    if (hint.dtype || (!has_hint && is_mostly_numbers(cells))) explain_text(name, cells, hint);
    TableColumn texts{.name = name};
    texts.objects.reserve(cells.size());
    for (std::string_view cell : cells) {
      if (options_.escape_formulas && cell.starts_with('\'') && looks_like_formula(cell))
        cell.remove_prefix(1);
      texts.objects.push_back(cell.empty() && !hint.keeps_empty ? Object()
                                                                : options_.make_text(cell));
    }
    return texts;
  }

  /// Parses a column as numbers. They are undefined if it is text.
  TableColumn numbers(size_t at, const std::string& name, Expected expected) {
    const Cells cells = tokenizer_.column(at);
    if (const auto first = std::ranges::find_if_not(cells, is_null_cell);
        first != cells.end() && is_word(*first))
      return {};
    if (options_.number_format) {
      TableColumn parsed = parse_formatted_cells(name, cells, *options_.number_format, expected);
      const bool is_decided = parsed.numbers.defined() || std::ranges::any_of(cells, is_number);
      return is_decided ? std::move(parsed) : parse_cells(name, cells, expected);
    }
    if (TableColumn parsed = parse_cells(name, cells, expected); parsed.numbers.defined())
      return parsed;
    // In a comma-separated file, a quoted "1,2" is text, unless the column has decimal points too.
    const bool has_comma = any_has(cells, ',');
    if (options_.delimiter != "," && has_comma) {
      TableColumn parsed = parse_formatted_cells(name, cells, NumberFormat::usual(','), expected);
      if (parsed.numbers.defined()) {
        with_commas_.insert(at);
        return parsed;
      }
    }
    if (any_has(cells, '.') || !(has_comma || std::ranges::all_of(cells, is_ascii)))
      return parse_formatted_cells(name, cells, NumberFormat::usual('.'), expected);
    return {};
  }

  /// Throws for numbers whose separator could be either the decimal or the thousands one.
  void check_separators(const Table& table) const {
    const auto is_ambiguous = [&](size_t at) {
      return first_ambiguous_row(tokenizer_.column(at), ',').has_value();
    };
    const bool is_comma_decimal =
        options_.delimiter == ";" || !std::ranges::all_of(with_commas_, is_ambiguous);
    for (size_t at = 0; at < table.columns.size(); ++at) {
      if (with_commas_.contains(at) == is_comma_decimal || !table.columns[at].numbers.defined())
        continue;
      const Cells cells = tokenizer_.column(at);
      if (const auto row = first_ambiguous_row(cells, is_comma_decimal ? '.' : ',')) {
        fail(ErrorKind::Value, '"', cells[*row], "\" at line ", tokenizer_.row_lines()[*row],
             " may have a decimal mark or a thousands mark. "
             R"(Pass decimal="," and thousands=".", or the reverse.)");
      }
    }
  }

  /// Warns or throws about the first cell that keeps a column from being numeric.
  void explain_text(const std::string& name, Cells cells, const ColumnHint& hint) const {
    for (size_t row = 0; row < cells.size(); ++row) {
      if (is_null_cell(cells[row]) || is_number_with_either_mark(cells[row])) continue;
      const std::string cause =
          c10::str("column ", Path(name), " has ", options_.show(cells[row]), " at line ",
                   tokenizer_.row_lines()[row], ", which is no number");
      if (hint.dtype) fail(ErrorKind::Value, cause);
      options_.warn(cause + ", and so was read as text");
      return;
    }
    if (!hint.dtype && any_has(cells, ',')) {
      options_.warn(c10::str("column ", Path(name),
                             " was read as text. For numbers, pass decimal or thousands"));
    }
  }

  const CsvTokenizer& tokenizer_;
  const CsvReadOptions& options_;
  /// The columns that were read with a decimal comma.
  std::set<size_t> with_commas_;
};

}  // namespace

Table read_columns(const CsvTokenizer& tokenizer, std::span<const std::string> names,
                   const CsvReadOptions& options) {
  return Reader(tokenizer, options).read(names);
}

}  // namespace tensorgrove
