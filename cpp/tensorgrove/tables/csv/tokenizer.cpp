#include "tensorgrove/tables/csv/tokenizer.h"

#include <algorithm>

#include "tensorgrove/core/error.h"

namespace tensorgrove {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::string_view without_end(std::string_view line) {
  if (line.ends_with('\n')) line.remove_suffix(1);
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

size_t count_line_feeds(std::string_view text) {
  size_t count = 0;
  for (size_t at = text.find('\n'); at != kNone; at = text.find('\n', at + 1)) ++count;
  return count;
}

/// Whether a cell has printable ASCII. Other characters may be spaces, which the caller judges.
bool has_printable(std::string_view cell) {
  return std::ranges::any_of(cell, [](char c) { return c > ' ' && c <= '~'; });
}

/// Splits `line` into `cells`. Returns false unless it is a plain row with exactly that many.
bool split_plain_row(std::string_view line, char delimiter, bool spaced,
                     std::span<std::string_view> cells) {
  const bool has_quotes = line.find('"') != kNone;
  for (std::string_view& cell : cells) {
    while (spaced && line.starts_with(' ')) line.remove_prefix(1);
    if (line.starts_with('"')) {
      const size_t close = line.find('"', 1);
      if (close == kNone) return false;
      cell = line.substr(1, close - 1);
      line.remove_prefix(close + 1);
    } else {
      cell = line.substr(0, line.find(delimiter));
      if (has_quotes && cell.find('"') != kNone) return false;
      line.remove_prefix(cell.size());
    }
    if (&cell == &cells.back()) break;
    if (!line.starts_with(delimiter)) return false;
    line.remove_prefix(1);
  }
  return line.empty() && (has_quotes || std::ranges::any_of(cells, has_printable));
}

}  // namespace

void CsvTokenizer::seek(int64_t lines) {
  offset_ = line_feed_ = 0;
  lines_read_ = 0;
  while (lines_read_ < lines && offset_ < text_.size()) read_line();
}

std::string_view CsvTokenizer::next_line() {
  // Without the cache, each line of a text whose lines end in CR would search to its very end.
  if (line_feed_ <= offset_) line_feed_ = text_.find('\n', offset_);
  const std::string_view line =
      text_.substr(offset_, line_feed_ == kNone ? kNone : line_feed_ + 1 - offset_);
  const size_t back = line.find('\r');
  return back == kNone || offset_ + back + 1 == line_feed_ ? line : line.substr(0, back + 1);
}

std::string_view CsvTokenizer::read_line() {
  last_line_ = next_line();
  offset_ += last_line_.size();
  if (!last_line_.empty()) ++lines_read_;
  return last_line_;
}

void CsvTokenizer::start_table(size_t width) {
  // Reserve, since growing would touch several times the memory. Each cell takes at least a byte.
  const size_t rows = std::min(count_line_feeds(text_), text_.size() / std::max<size_t>(width, 1));
  columns_.assign(width, {});
  for (auto& column : columns_) column.reserve(rows);
  row_lines_.clear();
  copies_.clear();
}

void CsvTokenizer::add_row(int64_t line, Cells cells) {
  if (cells.size() != width())
    fail(ErrorKind::Value, "line ", line, " has ", cells.size(), " cells, not ", width());
  std::string& copy = copies_.emplace_back();
  for (const std::string_view cell : cells) copy += cell;
  std::string_view rest = copy;
  for (size_t at = 0; at < cells.size(); ++at) {
    columns_[at].push_back(rest.substr(0, cells[at].size()));
    rest.remove_prefix(cells[at].size());
  }
  row_lines_.push_back(line);
}

void CsvTokenizer::add_plain_rows(char delimiter, bool spaced) {
  if (delimiter == '"' || (spaced && delimiter == ' ')) return;
  std::vector<std::string_view> cells(width());
  for (std::string_view line; !(line = next_line()).empty(); ++lines_read_) {
    if (const std::string_view row = without_end(line); !row.empty()) {
      if (!split_plain_row(row, delimiter, spaced, cells)) return;
      for (size_t at = 0; at < cells.size(); ++at) columns_[at].push_back(cells[at]);
      row_lines_.push_back(lines_read_ + 1);
    }
    offset_ += line.size();
  }
}

}  // namespace tensorgrove
