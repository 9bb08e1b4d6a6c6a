#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorgrove {

/// A CSV text that is read from top to bottom, and the cells that were found in it so far.
///
/// A parser takes lines with `read_line` and gives their cells to `add_row`. Most rows need none,
/// and `add_plain_rows` takes those at a fraction of the cost.
class CsvTokenizer {
 public:
  using Cells = std::span<const std::string_view>;

  /// The UTF-8 `text` must outlive the sheet.
  explicit CsvTokenizer(std::string_view text) : text_(text) {}

  /// Goes on after that many lines of the text.
  void seek(int64_t lines);
  /// The next line with its end, which is LF, CR or both. Empty after the last.
  std::string_view read_line();
  int64_t lines_read() const { return lines_read_; }
  /// What `read_line` gave last.
  std::string_view last_line() const { return last_line_; }

  /// Drops all rows. Those to come have `width` cells.
  void start_table(size_t width);
  /// Copies the cells of a row that starts at `line`, counted from one.
  void add_row(int64_t line, Cells cells);
  /// Adds rows up to the first that needs a parser: one that may be blank, has another width, or
  /// has a quote other than a pair around a cell on one line. With `spaced`, the spaces at the
  /// start of a cell are dropped.
  void add_plain_rows(char delimiter, bool spaced);

  size_t width() const { return columns_.size(); }
  Cells column(size_t at) const { return columns_.at(at); }
  /// The line at which each row starts.
  std::span<const int64_t> row_lines() const { return row_lines_; }

 private:
  std::string_view next_line();

  std::string_view text_;
  size_t offset_ = 0;
  int64_t lines_read_ = 0;
  /// The next LF at or after `offset_`, once it was looked for.
  size_t feed_ = 0;
  std::string_view last_line_;
  std::vector<std::vector<std::string_view>> columns_;
  std::vector<int64_t> row_lines_;
  /// The cells that `add_row` got, row by row. A deque never moves them.
  std::deque<std::string> copies_;
};

}  // namespace tensorgrove
