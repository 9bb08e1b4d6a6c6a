#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorgrove {

/// Splits CSV text into cells, which it stores by column.
///
/// `add_plain_rows` is the fast path. At a row that it cannot split, the caller gives the lines
/// from `read_line` to a full CSV parser, and the resulting cells to `add_row`.
class CsvTokenizer {
 public:
  using Cells = std::span<const std::string_view>;

  /// The UTF-8 `text` must outlive the tokenizer.
  explicit CsvTokenizer(std::string_view text) : text_(text) {}

  /// Moves to just after the first `lines` lines.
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
  /// The next LF at or after `offset_`, cached.
  size_t line_feed_ = 0;
  std::string_view last_line_;
  std::vector<std::vector<std::string_view>> columns_;
  std::vector<int64_t> row_lines_;
  /// The cells that `add_row` got, row by row. A deque never moves them.
  std::deque<std::string> copies_;
};

}  // namespace tensorgrove
