#include "tensorgrove/tables/csv/cells.h"

#include <array>
#include <charconv>
#include <cmath>

#include "tensorgrove/core/aten.h"

namespace tensorgrove {
namespace {

constexpr std::array<std::string_view, 8> kNullWords{"na",   "n/a",  "#n/a", "<na>",
                                                     "null", "none", "nan",  "-nan"};

std::string_view trimmed(std::string_view cell) {
  while (cell.starts_with(' ') || cell.starts_with('\t')) cell.remove_prefix(1);
  while (cell.ends_with(' ') || cell.ends_with('\t')) cell.remove_suffix(1);
  return cell;
}

template <class T>
std::optional<T> parse(std::string_view cell) {
  if constexpr (std::is_same_v<T, bool>) {
    if (equals_ignoring_case(cell, "true")) return true;
    return equals_ignoring_case(cell, "false") ? std::optional(false) : std::nullopt;
  } else {
    if (cell.starts_with('+') && !cell.starts_with("+-")) cell.remove_prefix(1);
    T value{};
    const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
    const bool is_whole = error == std::errc() && end == cell.data() + cell.size();
    return is_whole && !std::isnan(value) ? std::optional(value) : std::nullopt;
  }
}

/// The digits of an integer, without its sign. Empty for anything else.
std::string_view integer_digits(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  return std::ranges::all_of(cell, is_digit) ? cell : std::string_view();
}

/// The cells as a tensor, or an undefined one if some cell is no `T`. Empty cells are zero.
template <class T>
Tensor parse_all(std::span<const std::string_view> cells) {
  Tensor numbers = aten::empty({std::ssize(cells)}, c10::CppTypeToScalarType<T>::value);
  auto* out = static_cast<T*>(numbers.data_ptr());
  for (size_t row = 0; row < cells.size(); ++row) {
    const std::optional<T> value = cells[row].empty() ? T{} : parse<T>(cells[row]);
    if (!value) return {};
    out[row] = *value;
  }
  return numbers;
}

/// Whether `cell` is an integer of up to 64 bits that float64 cannot hold. Longer ones are how
/// some programs print floats.
bool would_round(std::string_view cell) {
  if (cell.size() <= std::numeric_limits<double>::digits10) return false;
  const std::optional<uint64_t> size = parse<uint64_t>(integer_digits(cell));
  if (!size) return false;
  const auto rounded = static_cast<double>(*size);
  return rounded >= 0x1p64 || static_cast<uint64_t>(rounded) != *size;
}

Tensor parse_numbers(const std::string& name, std::span<const std::string_view> cells,
                     Expected expected) {
  if (expected == Expected::Floats || std::ranges::all_of(cells, &std::string_view::empty))
    return parse_all<double>(cells);
  const auto is_code = [](std::string_view cell) {
    const std::string_view digits = integer_digits(cell);
    return digits.size() > 1 && digits.front() == '0';
  };
  if (expected == Expected::Anything && std::ranges::any_of(cells, is_code)) return {};
  for (const auto attempt : {parse_all<bool>, parse_all<int64_t>, parse_all<uint64_t>}) {
    if (Tensor numbers = attempt(cells); numbers.defined()) return numbers;
  }
  const auto is_integer = [](std::string_view cell) {
    return cell.empty() || !integer_digits(cell).empty();
  };
  if (std::ranges::all_of(cells, is_integer)) return {};
  Tensor floats = parse_all<double>(cells);
  const auto rounded = floats.defined() ? std::ranges::find_if(cells, would_round) : cells.end();
  if (rounded != cells.end()) {
    fail(ErrorKind::Value, "column ", Path(name), " has fractions and the integer ", *rounded,
         ", which float64 would round. Pass a float dtype= or like= to accept that.");
  }
  return floats;
}

}  // namespace

bool equals_ignoring_case(std::string_view cell, std::string_view word) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(cell, word, {}, lower);
}

bool is_number(std::string_view cell) { return parse<double>(trimmed(cell)).has_value(); }

bool is_null_cell(std::string_view cell) {
  cell = trimmed(cell);
  if (cell.empty()) return true;
  return !is_digit(cell.back()) && std::ranges::any_of(kNullWords, [&](std::string_view word) {
    return equals_ignoring_case(cell, word);
  });
}

TableColumn parse_cells(std::string name, std::span<const std::string_view> cells,
                        Expected expected) {
  std::vector<std::string_view> values(cells.size());
  const Tensor valid = aten::empty({std::ssize(cells)}, at::kBool);
  bool* has_value = valid.data_ptr<bool>();
  for (size_t row = 0; row < cells.size(); ++row) {
    has_value[row] = !is_null_cell(cells[row]);
    if (has_value[row]) values[row] = trimmed(cells[row]);
  }
  TableColumn column{.numbers = parse_numbers(name, values, expected)};
  column.name = std::move(name);
  if (column.numbers.defined() && std::ranges::any_of(values, &std::string_view::empty))
    column.valid = valid;
  return column;
}

}  // namespace tensorgrove
