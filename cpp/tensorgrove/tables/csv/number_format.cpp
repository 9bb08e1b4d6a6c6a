#include "tensorgrove/tables/csv/number_format.h"

#include <array>

namespace tensorgrove {
namespace {

constexpr size_t kGroupSize = 3;
constexpr std::array<std::string_view, 4> kSpaces{" ", "\t", "\u00a0", "\u202f"};
constexpr std::array<std::string_view, 8> kUnits{" ", "\u00a0", "\u202f", "$", "€", "£", "¥", "%"};

/// Drops `word` from the start of `text`, if it is there.
bool take(std::string_view& text, std::string_view word) {
  // Comparing the first byte decides most cases without a call to memcmp.
  if (word.empty() || !text.starts_with(word.front()) || !text.starts_with(word)) return false;
  text.remove_prefix(word.size());
  return true;
}

bool take_any(std::string_view& text, const auto& words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return take(text, word); });
}

std::string_view take_digits(std::string_view& text) {
  const auto end = std::ranges::find_if_not(text, is_digit);
  const std::string_view digits(text.begin(), end);
  text.remove_prefix(digits.size());
  return digits;
}

std::string_view stripped(std::string_view cell, std::span<const std::string_view> words) {
  while (take_any(cell, words)) continue;
  const auto ends = [&](std::string_view word) {
    return cell.ends_with(word.back()) && cell.ends_with(word);
  };
  for (auto word = words.end(); (word = std::ranges::find_if(words, ends)) != words.end();)
    cell.remove_suffix(word->size());
  return cell;
}

bool is_first_group(std::string_view digits) {
  return !digits.empty() && digits.size() <= kGroupSize && digits.front() != '0';
}

/// Appends a number in the C locale's format, or nothing for a null. False if the cell is neither.
bool append_plain(std::string& out, std::string_view cell, const NumberFormat& number_format) {
  cell = without_spaces(cell);
  if (is_null_cell(cell)) return true;
  const size_t start = out.size();
  if (take(cell, "-") || take(cell, "\u2212")) out += '-';
  if (out.size() == start && take(cell, "+")) out += '+';
  const std::string_view first = take_digits(cell);
  out += first;
  while (take_any(cell, number_format.thousands)) {
    const std::string_view group = take_digits(cell);
    if (!is_first_group(first) || group.size() != kGroupSize) return false;
    out += group;
  }
  if (take(cell, number_format.decimal)) out += '.';
  out += cell;
  if (!first.empty() && std::ranges::all_of(cell, is_digit)) return true;
  return cell.find('.') == std::string_view::npos && is_number(std::string_view(out).substr(start));
}

}  // namespace

NumberFormat NumberFormat::usual(char decimal) {
  return {.decimal = {decimal}, .thousands = {decimal == ',' ? "." : ",", " ", "\u00a0", "\u202f"}};
}

TableColumn parse_formatted_cells(std::string name, std::span<const std::string_view> cells,
                                  const NumberFormat& number_format, Expected expected) {
  std::string text;
  std::vector<size_t> ends{0};
  for (const std::string_view cell : cells) {
    if (!append_plain(text, cell, number_format)) return {.name = std::move(name)};
    ends.push_back(text.size());
  }
  std::vector<std::string_view> plain(cells.size());
  for (size_t row = 0; row < plain.size(); ++row)
    plain[row] = std::string_view(text).substr(ends[row], ends[row + 1] - ends[row]);
  return parse_cells(std::move(name), plain, expected);
}

bool may_group_thousands(std::string_view cell, char mark) {
  cell = without_spaces(cell);
  take_any(cell, std::array{"-", "+", "\u2212"});
  return is_first_group(take_digits(cell)) && take(cell, {&mark, 1}) &&
         take_digits(cell).size() == kGroupSize && cell.empty();
}

bool is_number_with_either_mark(std::string_view cell) {
  std::string pointed(cell);
  std::ranges::replace(pointed, ',', '.');
  return is_number(pointed);
}

std::string_view without_spaces(std::string_view cell) { return stripped(cell, kSpaces); }

std::string_view without_units(std::string_view cell) { return stripped(cell, kUnits); }

}  // namespace tensorgrove
