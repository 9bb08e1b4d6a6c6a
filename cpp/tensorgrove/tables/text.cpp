#include "tensorgrove/tables/text.h"

#include <array>
#include <charconv>
#include <cmath>
#include <fstream>

#include "tensorgrove/core/host.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/storage/json.h"
#include "tensorgrove/storage/staging.h"
#include "tensorgrove/tables/csv/cells.h"

namespace tensorgrove {
namespace {

constexpr size_t kPartSize = size_t{1} << 18;

/// How a format writes booleans and non-finite numbers.
struct Literals {
  std::string_view yes;
  std::string_view no;
  std::string_view nan;
  std::string_view infinity;
};
constexpr Literals kCsv{"True", "False", "", "inf"};
constexpr Literals kJson{"true", "false", "null", "1e999"};

template <class T, class... Format>
std::string_view append_digits(std::string& out, T value, Format... format) {
  std::array<char, 48> digits;
  const size_t size =
      std::to_chars(digits.begin(), digits.end(), value, format...).ptr - digits.data();
  out.append(digits.data(), size);
  return std::string_view(out).substr(out.size() - size);
}

/// As Python prints it: 0.1, 1.0, 1e-07.
template <std::floating_point T>
void append_number(std::string& out, T value, const Literals& literals) {
  const T size = std::abs(value);
  if (std::isnan(value)) {
    out += literals.nan;
  } else if (std::isinf(value)) {
    out.append(value < 0 ? "-" : "").append(literals.infinity);
  } else if (std::is_same_v<T, float> && size == 7.038531e-26F) {
    // The one float whose shortest digits give its neighbour when they are read through a double.
    append_digits(out, static_cast<double>(value));
  } else if (size != 0 && (size < static_cast<T>(1e-4) || size >= static_cast<T>(1e16))) {
    append_digits(out, value, std::chars_format::scientific);
  } else if (append_digits(out, value, std::chars_format::fixed).find('.') == std::string::npos) {
    out += ".0";
  }
}

template <std::integral T>
void append_number(std::string& out, T value, const Literals& literals) {
  if constexpr (std::is_same_v<T, uint8_t>)
    out += value != 0 ? literals.yes : literals.no;
  else
    append_digits(out, value);
}

void append_number(std::string& out, c10::complex<double> value, const Literals& /*literals*/) {
  out += '(';
  append_digits(out, value.real());
  if (!std::signbit(value.imag())) out += '+';
  append_digits(out, value.imag());
  out += "j)";
}

/// Appends the number in a row of one column.
using NumberWriter = std::function<void(std::string& out, int64_t row)>;

template <class T>
NumberWriter writer_as(const Tensor& numbers, const Literals& literals) {
  const Tensor owner =
      numbers.to(std::is_same_v<T, uint8_t> ? at::kBool : c10::CppTypeToScalarType<T>::value);
  const auto* data = static_cast<const T*>(owner.const_data_ptr());
  return [owner, data, stride = owner.stride(0), &literals](std::string& out, int64_t row) {
    append_number(out, data[row * stride], literals);
  };
}

/// Empty for a column of objects.
NumberWriter writer_of(const TableColumn& column, const Literals& literals, bool widen_floats) {
  const Tensor& given = column.numbers;
  if (!given.defined()) return {};
  if (given.dim() != 1 || column.valid.defined() || !leaf::is_cpu_memory(given))
    fail(ErrorKind::Value, "the values of column ", Path(column.name), " cannot be written");
  if (given.scalar_type() == at::kBool) return writer_as<uint8_t>(given, literals);
  if (given.scalar_type() == at::kUInt64) return writer_as<uint64_t>(given, literals);
  if (given.is_complex()) return writer_as<c10::complex<double>>(given, literals);
  if (!given.is_floating_point()) return writer_as<int64_t>(given, literals);
  const bool is_double = widen_floats || given.scalar_type() == at::kDouble;
  return is_double ? writer_as<double>(given, literals) : writer_as<float>(given, literals);
}

void flush_if_full(std::string& out, TextSink sink) {
  if (out.size() < kPartSize) return;
  check_interrupt();
  sink(out);
  out.clear();
}

/// Quotes text that is empty, has spaces at an end, or holds anything that may be a delimiter.
void append_csv_text(std::string& out, std::string_view text, bool escapes, char delimiter,
                     bool must_quote = false) {
  const auto is_special = [&](char c) {
    return c == delimiter || c == ',' || c == ';' || c == '\t' || c == '|' || c == '"' ||
           c == '\n' || c == '\r';
  };
  const bool quotes = must_quote || text.empty() || text.front() == ' ' || text.back() == ' ' ||
                      text.starts_with("\xEF\xBB\xBF") || std::ranges::any_of(text, is_special);
  if (quotes) out += '"';
  if (escapes) out += '\'';
  for (const char c : text) out.append(c == '"' ? 2 : 1, c);
  if (quotes) out += '"';
}

void append_csv_object(std::string& out, const Object& object, const CsvOptions& options) {
  if (!object) return;
  const std::string text = object.text();
  const bool escapes = options.escape_formulas && looks_like_formula(text) &&
                       !(is_number(text) && !object.type_name().starts_with("str"));
  append_csv_text(out, text, escapes, options.delimiter);
}

}  // namespace

bool looks_like_formula(std::string_view text) {
  const size_t first = text.find_first_not_of('\'');
  return first != std::string_view::npos &&
         std::string_view("=+-@\t\r").find(text[first]) != std::string_view::npos;
}

void write_csv(const Table& table, TextSink sink, const CsvOptions& options) {
  if (std::isalnum(static_cast<unsigned char>(options.delimiter)) != 0 ||
      std::string_view("\"'\r\n.+-()").find(options.delimiter) != std::string_view::npos)
    fail(ErrorKind::Value, "to_csv: '", options.delimiter, "' cannot separate cells");
  if (table.columns.empty()) return;
  std::vector<NumberWriter> numbers;
  std::string out;
  // Without quotes, a header of numbers would look like the first row of a table that has none.
  for (const TableColumn& column : table.columns) {
    numbers.push_back(writer_of(column, kCsv, options.widen_floats));
    append_csv_text(out, column.name, options.escape_formulas && looks_like_formula(column.name),
                    options.delimiter, /*must_quote=*/is_number(column.name));
    out += options.delimiter;
  }
  out.back() = '\n';
  for (int64_t row = 0; row < table.rows; ++row) {
    const size_t start = out.size();
    for (size_t at = 0; at < numbers.size(); ++at) {
      if (numbers[at])
        numbers[at](out, row);
      else
        append_csv_object(out, table.columns[at].objects.at(row), options);
      out += options.delimiter;
    }
    out.back() = '\n';
    // Readers skip blank lines, so a row of nothing but nulls starts with an empty quoted cell.
    if (out.size() - start == numbers.size()) out.insert(start, "\"\"");
    flush_if_full(out, sink);
  }
  sink(out);
}

void write_csv(const Table& table, const std::filesystem::path& path, const CsvOptions& options) {
  const storage::StagedFile staged(path);
  std::ofstream file(staged.path(), std::ios::binary);
  write_csv(table, [&](std::string_view text) { file << text; }, options);
  file.close();
  if (!file) storage::fail_system(path);
  staged.commit();
}

void write_json(const Table& table, TextSink sink, const JsonOptions& options) {
  std::vector<std::string> labels;
  std::vector<NumberWriter> numbers;
  for (const TableColumn& column : table.columns) {
    if (column.numbers.defined() && column.numbers.is_complex()) {
      fail(ErrorKind::Value, "to_json: column ", Path(column.name),
           " is complex, which JSON is not. Pass expand=True for its two parts.");
    }
    numbers.push_back(writer_of(column, kJson, /*widen_floats=*/true));
    std::string& label = labels.emplace_back(labels.empty() ? "" : ",");
    storage::append_json_text(label, column.name);
    label += ':';
  }
  std::string out = options.lines ? "" : "[\n";
  for (int64_t row = 0; row < table.rows; ++row) {
    out += '{';
    for (size_t at = 0; at < numbers.size(); ++at) {
      out += labels[at];
      if (numbers[at]) {
        numbers[at](out, row);
      } else if (const Object& object = table.columns[at].objects.at(row); !object) {
        out += "null";
      } else if (options.encode && object.type_name() != "str") {
        out += options.encode(table.columns[at], object);
      } else {
        storage::append_json_text(out, object.text());
      }
    }
    out += options.lines || row + 1 == table.rows ? "}\n" : "},\n";
    flush_if_full(out, sink);
  }
  sink(options.lines ? out : out + "]\n");
}

}  // namespace tensorgrove
