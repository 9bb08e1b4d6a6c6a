#include "io/bind.h"
#include "tensorgrove/tables/arrow.h"
#include "tensorgrove/tables/csv/columns.h"
#include "tensorgrove/tables/from_table.h"
#include "tensorgrove/tables/text.h"

namespace tensorgrove::python {
namespace {

template <class Struct>
constexpr const char* kCapsuleName = "arrow_array_stream";
template <>
constexpr const char* kCapsuleName<ArrowSchema> = "arrow_schema";
template <>
constexpr const char* kCapsuleName<ArrowArray> = "arrow_array";

/// Moves `source` into a capsule of Arrow's PyCapsule interface.
template <class Struct>
nb::object to_capsule(Struct& source) {
  const auto destroy = [](void* pointer) noexcept {
    const std::unique_ptr<Struct> own(static_cast<Struct*>(pointer));
    if (own->release != nullptr) own->release(own.get());
  };
  return nb::capsule(new Struct(std::exchange(source, {})), kCapsuleName<Struct>, destroy);
}

template <class Struct>
Struct& in_capsule(nb::handle capsule) {
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), kCapsuleName<Struct>);
  if (pointer == nullptr) throw nb::python_error();
  return *static_cast<Struct*>(pointer);
}

Nulls as_nulls(const std::optional<std::string>& name) {
  if (!name) return Nulls::Widen;
  if (name == "raise") return Nulls::Raise;
  if (name == "fill") return Nulls::Fill;
  if (name == "mask") return Nulls::Mask;
  fail(ErrorKind::Value, R"(nulls must be "raise", "fill" or "mask", not )", Path(*name));
}

/// A table of (name, tensor or list, valid or None) triples.
Table as_table(int64_t rows, nb::handle columns) {
  Table table{.rows = rows};
  for (const nb::handle given : columns) {
    const nb::object values = given[1];
    TableColumn& column = table.columns.emplace_back(TableColumn{.name = as_string(given[0])});
    if (nb::len(values) != static_cast<size_t>(rows))
      fail(ErrorKind::Value, "column ", Path(column.name), " does not have ", rows, " rows");
    if (is_tensor(values))
      column.numbers = as_tensor(values);
    else
      column.objects = as_object_list(values);
    column.valid = load<std::optional<Tensor>>(given[2]).value_or(Tensor());
  }
  return table;
}

Any values_of(const Table& table) {
  nb::dict named;
  for (const TableColumn& column : table.columns) {
    const nb::object name = to_python(column.name);
    if (column.numbers.defined())
      named[name] = to_python(column.numbers);
    else if (!column.records.empty())
      named[name] = nb::cast(column.records);
    else
      named[name] = to_lists(ObjectArray(column.objects, table.rows));
  }
  return {named};
}

/// `convert(key, values)` gives the capsules of a schema and an array.
ArrowExport export_options(nb::handle convert) {
  return {.objects =
              [=](const Path& path, const ObjectArray& objects, ArrowSchema& schema,
                  ArrowArray& array) {
                const nb::object capsules = convert(to_python(path), to_lists(objects));
                schema = std::exchange(in_capsule<ArrowSchema>(capsules[0]), {});
                array = std::exchange(in_capsule<ArrowArray>(capsules[1]), {});
              },
          .is_shared =
              [](const Tensor& tensor) {
                return nb::cast<bool>(to_python(tensor).attr("is_shared")());
              }};
}

template <class Source>
Any stream_of(const Source& source, nb::handle convert) {
  ArrowArrayStream stream = to_arrow(source, export_options(convert));
  return {to_capsule(stream)};
}

Table import_stream(nb::handle stream, nb::handle shares, const std::optional<std::string>& nulls,
                    bool dense_lists, nb::handle convert) {
  const ArrowImport options{
      .shares =
          [=](const void* buffer) {
            return is_true(
                shares(reinterpret_cast<uintptr_t>(buffer), arrow::is_exported_tensor(buffer)));
          },
      .nulls = as_nulls(nulls),
      .dense_lists = dense_lists,
      .objects =
          [=](const Path& path, ArrowSchema& schema, ArrowArray& array) {
            return as_object_list(convert(to_python(path), to_capsule(schema), to_capsule(array)));
          }};
  return read_arrow(in_capsule<ArrowArrayStream>(stream), options);
}

TensorDict to_tensordict(Table& table, std::optional<std::string> separator, bool expand,
                         const std::optional<TensorDict>& like, bool partial,
                         std::optional<at::ScalarType> dtype,
                         const std::optional<std::string>& nulls, const Path& mask_key) {
  return from_table(std::exchange(table, {}),
                    {.separator = std::move(separator),
                     .expand = expand,
                     .like = like.value_or(TensorDict()),
                     .partial = partial,
                     .dtype = dtype,
                     .nulls = as_nulls(nulls),
                     .mask_key = mask_key,
                     .box = [](const at::Scalar& number) { return as_object(to_python(number)); }});
}

auto sink_to(nb::handle write) {
  return [=](std::string_view text) { write(nb::bytes(text.data(), text.size())); };
}

nb::str as_str(std::string_view text) { return nb::str(text.data(), text.size()); }

/// The start of a cell's Python repr, which makes invisible characters visible.
std::string shown(std::string_view cell) {
  return as_string(nb::str("{!r:.40}").format(as_str(cell)));
}

void add_row(CsvTokenizer& tokenizer, int64_t line, const nb::list& cells) {
  std::vector<std::string_view> views;
  views.reserve(cells.size());
  for (const nb::handle cell : cells) views.push_back(as_view(cell));
  tokenizer.add_row(line, views);
}

/// `hints` has the members of a `ColumnHint` for each name.
Table read_csv_columns(const CsvTokenizer& tokenizer, const std::vector<std::string>& names,
                       std::string delimiter, const std::optional<std::string>& decimal,
                       std::vector<std::string> thousands, std::optional<at::ScalarType> dtype,
                       const nb::dict& hints, bool escapes, nb::handle warn) {
  CsvReadOptions options{.delimiter = std::move(delimiter),
                         .dtype = dtype,
                         .escape_formulas = escapes,
                         .make_text = [](std::string_view text) { return as_object(as_str(text)); },
                         .show = shown,
                         .warn = [=](const std::string& message) { warn(as_str(message)); }};
  if (decimal) options.number_format = {.decimal = *decimal, .thousands = std::move(thousands)};
  for (const auto [name, hint] : hints) {
    options.hints[as_string(name)] = {.dtype = load<std::optional<at::ScalarType>>(hint[0]),
                                      .is_text = is_true(hint[1]),
                                      .keeps_empty = is_true(hint[2])};
  }
  return read_columns(tokenizer, names, options);
}

void bind_tokenizer(nb::module_& module) {
  nb::class_<CsvTokenizer>(module, "CsvTokenizer",
                           "Splits CSV text into cells, which it stores by column.")
      .def(
          "__init__",
          [](CsvTokenizer* self, const nb::str& text) { new (self) CsvTokenizer(as_view(text)); },
          "text"_a, nb::keep_alive<1, 2>())
      .def("seek", &CsvTokenizer::seek, "lines"_a)
      .def("read_line", [](CsvTokenizer& self) { return as_str(self.read_line()); })
      .def_prop_ro("lines_read", &CsvTokenizer::lines_read)
      .def_prop_ro("last_line", [](const CsvTokenizer& self) { return as_str(self.last_line()); })
      .def("start_table", &CsvTokenizer::start_table, "width"_a)
      .def("add_row", &add_row, "line"_a, "cells"_a)
      .def(
          "add_plain_rows",
          [](CsvTokenizer& self, const std::string& delimiter, bool spaced) {
            if (delimiter.size() == 1) self.add_plain_rows(delimiter.front(), spaced);
          },
          "delimiter"_a, "spaced"_a)
      .def(
          "is_blank",
          [](const CsvTokenizer& self, size_t column) {
            return std::ranges::all_of(self.column(column), [](std::string_view cell) {
              return without_spaces(cell).empty();
            });
          },
          "column"_a)
      .def("read_columns", &read_csv_columns, "names"_a, nb::kw_only(), "delimiter"_a,
           "decimal"_a.none(), "thousands"_a, "dtype"_a.none(), "hints"_a, "escape_formulas"_a,
           "warn"_a);
}

}  // namespace

void bind_tables(nb::module_& module) {
  bind_tokenizer(module);
  nb::class_<Table>(module, "Table", "Named columns of equal length.")
      .def(
          "__init__",
          [](Table* self, int64_t rows, nb::handle columns) {
            new (self) Table(as_table(rows, columns));
          },
          "rows"_a, "columns"_a)
      .def_ro("rows", &Table::rows)
      .def("values", &values_of)
      .def("to_arrow", &stream_of<Table>, "convert"_a)
      .def("to_tensordict", &to_tensordict, nb::kw_only(), "separator"_a.none(), "expand"_a,
           "like"_a.none(), "partial"_a, "dtype"_a.none(), "nulls"_a.none(), "mask_key"_a,
           "Moves the columns into a container.")
      .def(
          "write_csv",
          [](const Table& self, nb::handle write, const std::string& delimiter, bool escapes,
             bool widens) {
            write_csv(
                self, sink_to(write),
                {.delimiter = delimiter.at(0), .escape_formulas = escapes, .widen_floats = widens});
          },
          "write"_a, nb::kw_only(), "delimiter"_a, "escape_formulas"_a, "widen_floats"_a)
      .def(
          "write_json",
          [](const Table& self, nb::handle write, bool lines, nb::handle encode) {
            write_json(
                self, sink_to(write),
                {.lines = lines, .encode = [=](const TableColumn& column, const Object& object) {
                   return as_string(encode(column.name, to_python(object)));
                 }});
          },
          "write"_a, nb::kw_only(), "lines"_a, "encode"_a);
  module
      .def(
          "to_table",
          [](const std::string& op, const TensorDict& td, std::optional<std::string> separator,
             bool expand, bool for_frame, bool keeps_arrays) {
            return to_table(op.c_str(), td,
                            {.separator = std::move(separator),
                             .expand = expand,
                             .for_frame = for_frame,
                             .keeps_arrays = keeps_arrays});
          },
          "op"_a, "td"_a, "separator"_a.none(), "expand"_a, nb::kw_only(), "for_frame"_a = false,
          "keeps_arrays"_a = false)
      .def("to_arrow", &stream_of<TensorDict>, "td"_a, "convert"_a)
      .def("read_arrow", &import_stream, "stream"_a, nb::kw_only(), "shares"_a, "nulls"_a.none(),
           "dense_lists"_a, "convert"_a)
      .def(
          "is_number",
          [](const nb::str& cell, bool either_mark) {
            return (either_mark ? is_number_with_either_mark : is_number)(as_view(cell));
          },
          "cell"_a, "either_mark"_a = false)
      .def(
          "looks_like_formula",
          [](const nb::str& text) { return looks_like_formula(as_view(text)); }, "text"_a);
}

}  // namespace tensorgrove::python
