#include <ATen/ops/from_blob.h>

#include <cstring>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/zip.h"
#include "tensorgrove/tables/arrow.h"

namespace tensorgrove {
namespace {

/// Some rows of one chunk of a column.
struct ChunkSlice {
  const ArrowArray* array;
  std::shared_ptr<const void> owner;
  /// The first row, counted from the start of the buffers: it includes the array's offset.
  int64_t start;
  int64_t length;

  ChunkSlice part(const ArrowArray* other, int64_t first, int64_t count) const {
    if (first < 0 || count < 0 || first + count > other->length)
      fail(ErrorKind::Value, "an Arrow array is shorter than its parent says");
    return {other, owner, other->offset + first, count};
  }
  ChunkSlice dictionary() const { return part(array->dictionary, 0, array->dictionary->length); }

  /// Element `at` of a buffer, which need not be aligned.
  template <class T>
  T read(int buffer, int64_t at) const {
    T value;
    std::memcpy(&value, bytes(buffer) + (at * sizeof(T)), sizeof(T));
    return value;
  }
  const char* bytes(int buffer) const { return static_cast<const char*>(array->buffers[buffer]); }
  bool bit(int buffer, int64_t row) const {
    const uint64_t at = start + row;
    return (read<uint8_t>(buffer, at / 8) & (1U << (at % 8))) != 0;
  }
  bool may_have_nulls() const { return array->null_count != 0 && array->buffers[0] != nullptr; }
  bool is_null(int64_t row) const { return may_have_nulls() && !bit(0, row); }
  int64_t offset(int64_t row, bool is_large) const {
    return is_large ? read<int64_t>(1, start + row) : read<int32_t>(1, start + row);
  }
};

/// The chunks of a column, or of the values nested in one. None of them is empty.
struct Chunks {
  const ArrowSchema* type;
  std::vector<ChunkSlice> slices;

  std::string_view format() const { return type->format; }
  int64_t length() const {
    int64_t total = 0;
    for (const ChunkSlice& slice : slices) total += slice.length;
    return total;
  }
  Chunks map(const ArrowSchema* other,
             c10::function_ref<ChunkSlice(const ChunkSlice&)> function) const {
    Chunks result{.type = other};
    for (const ChunkSlice& slice : slices) result.slices.push_back(function(slice));
    std::erase_if(result.slices, [](const ChunkSlice& slice) { return slice.length == 0; });
    return result;
  }
  /// The child that has `width` values for each row.
  Chunks child(int64_t at, int64_t width = 1) const {
    return map(type->children[at], [&](const ChunkSlice& slice) {
      return slice.part(slice.array->children[at], slice.start * width, slice.length * width);
    });
  }
};

Tensor bits(const Chunks& chunks, int buffer) {
  const Tensor flags = aten::empty({chunks.length()}, at::kBool);
  bool* out = flags.data_ptr<bool>();
  for (const ChunkSlice& slice : chunks.slices) {
    const bool all_set = buffer == 0 && !slice.may_have_nulls();
    for (int64_t row = 0; row < slice.length; ++row) *out++ = all_set || slice.bit(buffer, row);
  }
  return flags;
}

Tensor validity(const Chunks& chunks) {
  return std::ranges::any_of(chunks.slices, &ChunkSlice::may_have_nulls) ? bits(chunks, 0)
                                                                         : Tensor();
}

Tensor both(const Tensor& valid, const Tensor& other) {
  if (!valid.defined()) return other;
  return other.defined() ? valid.logical_and(other) : valid;
}

std::string_view metadata(const ArrowSchema& type, std::string_view key) {
  const char* at = type.metadata;
  const auto next_count = [&] {
    int32_t count = 0;
    std::memcpy(&count, std::exchange(at, at + sizeof(count)), sizeof(count));
    return count;
  };
  const auto next_text = [&] {
    const int32_t size = next_count();
    return std::string_view(std::exchange(at, at + size), size);
  };
  for (int32_t left = at != nullptr ? next_count() : 0; left > 0; --left) {
    const bool is_wanted = next_text() == key;
    if (const std::string_view value = next_text(); is_wanted) return value;
  }
  return {};
}

/// `rows` in the shape, and with the order of dimensions, that the tensor extension gives.
Tensor as_extension(const Tensor& rows, const ArrowSchema& type) {
  const auto parameters = storage::Json::parse(metadata(type, arrow::kExtensionMetadata));
  c10::DimVector shape{rows.size(0)};
  for (const storage::Json& size : parameters.at("shape").items()) shape.push_back(size.count());
  const storage::Json& permutation = parameters.get("permutation");
  if (permutation.is_null()) return rows.reshape(shape);
  c10::DimVector order{0};
  for (const storage::Json& dim : permutation.items()) order.push_back(dim.count() + 1);
  return rows.reshape(shape).permute(order);
}

/// The shape of one row of a tensor column of Ray Data, whose lists are flat. Ray writes it as
/// JSON, and some releases as a pickled tuple, of which only the integers are read here.
std::optional<c10::DimVector> ray_shape(const ArrowSchema& type) {
  if (!metadata(type, arrow::kExtensionName).starts_with("ray.data.arrow_tensor"))
    return std::nullopt;
  std::string_view text = metadata(type, arrow::kExtensionMetadata);
  if (!text.starts_with('\x80')) return storage::sizes_from(storage::Json::parse(text));
  c10::DimVector shape;
  while (!text.empty()) {
    const char code = text.front();
    const size_t digits = code == 'K' ? 1 : code == 'M' ? 2 : code == 'J' ? 4 : 0;
    const size_t length = 1 + (code == '\x80' ? 1 : code == '\x95' ? 8 : digits);
    if (length > text.size()) break;
    if (digits > 0) shape.push_back(storage::read_little_endian(text, 1, digits));
    text.remove_prefix(length);
  }
  return shape;
}

/// The nanoseconds in one unit of a timestamp, a duration or a date; zero for other types.
int64_t nanoseconds_in(std::string_view format) {
  if (format == "tdD") return 86'400'000'000'000;
  if (format.size() < 3 ||
      !(format.starts_with("ts") || format.starts_with("tD") || format == "tdm"))
    return 0;
  return format[2] == 's'   ? 1'000'000'000
         : format[2] == 'm' ? 1'000'000
         : format[2] == 'u' ? 1'000
                            : 1;
}

bool is_list(std::string_view format) { return format == "+l" || format == "+L"; }

std::string text_at(const ChunkSlice& slice, std::string_view format, int64_t row) {
  if (format != "vu") {
    const int64_t first = slice.offset(row, format == "U");
    return {slice.bytes(2) + first, slice.bytes(2) + slice.offset(row + 1, format == "U")};
  }
  // A view is four words: the size, then short text itself, or a prefix, a buffer and an offset.
  const int64_t word = (slice.start + row) * 4;
  const auto size = slice.read<int32_t>(1, word);
  const char* text = size <= 12 ? slice.bytes(1) + (word * 4) + 4
                                : slice.bytes(2 + slice.read<int32_t>(1, word + 2)) +
                                      slice.read<int32_t>(1, word + 3);
  return {text, text + size};
}

/// Reads one column.
class Reader {
 public:
  Reader(Path path, const ArrowImport& options, std::shared_ptr<const void> schema)
      : path_(std::move(path)), options_(options), schema_(std::move(schema)) {}

  /// `outer` is false where a struct around the column is null.
  TableColumn column(const Chunks& chunks, const Tensor& outer) const {
    TableColumn result = numbers(chunks, outer);
    if (!result.numbers.defined() && is_list(chunks.format()) &&
        chunks.type->dictionary == nullptr) {
      // In a jagged tensor a null list looks like an empty one, so that takes a choice of `nulls`.
      const Tensor valid = both(outer, validity(chunks));
      if (options_.nulls != Nulls::Widen || !has_nulls(valid)) result = jagged(chunks, valid);
    }
    if (!result.numbers.defined()) {
      result.objects = objects(chunks);
      const bool* is_inside = outer.defined() ? outer.const_data_ptr<bool>() : nullptr;
      for (size_t row = 0; is_inside != nullptr && row < result.objects.size(); ++row) {
        if (!is_inside[row]) result.objects[row] = Object();
      }
    }
    result.name = path_.back().text();
    result.within = Path(path_.parent());
    return result;
  }

 private:
  /// The column as a dense tensor and its validity mask. Empty if its type is not numeric.
  TableColumn numbers(const Chunks& chunks, const Tensor& outer = {}) const {
    const std::string_view format = chunks.format();
    if (chunks.type->dictionary != nullptr) return decoded(chunks, outer);
    if (const auto shape = is_list(format) ? ray_shape(*chunks.type) : std::nullopt)
      return shaped_lists(chunks, *shape, both(outer, validity(chunks)));
    const std::optional<at::ScalarType> dtype = arrow::dtype_of(format);
    const int64_t unit = nanoseconds_in(format);
    const bool is_dense_list = options_.dense_lists && is_list(format);
    if (!dtype && unit == 0 && format != "b" && !format.starts_with("+w:") && !is_dense_list)
      return {};
    const Tensor valid = both(outer, validity(chunks));
    if (dtype && metadata(*chunks.type, arrow::kExtensionName) == "arrow.bool8")
      return {.numbers = values(chunks, *dtype).ne(0), .valid = valid};
    if (dtype) return {.numbers = values(chunks, *dtype), .valid = valid};
    if (format == "b") return {.numbers = bits(chunks, 1), .valid = valid};
    if (unit != 0) return {.numbers = nanoseconds(chunks, unit, valid), .valid = valid};
    return {.numbers = is_dense_list ? even_lists(chunks, valid) : fixed_lists(chunks, valid),
            .valid = valid};
  }

  Tensor values(const Chunks& chunks, at::ScalarType dtype) const {
    const size_t size = c10::elementSize(dtype);
    if (chunks.slices.size() == 1) {
      const ChunkSlice& slice = chunks.slices.front();
      const char* data = slice.bytes(1) + (slice.start * size);
      if (reinterpret_cast<uintptr_t>(data) % size == 0 && options_.shares &&
          options_.shares(slice.bytes(1))) {
        return at::from_blob(
            const_cast<char*>(data), {slice.length}, [owner = slice.owner](void* /*data*/) {},
            at::TensorOptions(dtype));
      }
    }
    const Tensor copy = aten::empty({chunks.length()}, dtype);
    auto* out = static_cast<char*>(copy.data_ptr());
    for (const ChunkSlice& slice : chunks.slices)
      out = std::copy_n(slice.bytes(1) + (slice.start * size), slice.length * size, out);
    return copy;
  }

  Tensor nanoseconds(const Chunks& chunks, int64_t unit, const Tensor& valid) const {
    Tensor counts = values(chunks, chunks.format() == "tdD" ? at::kInt : at::kLong).to(at::kLong);
    if (unit == 1) return counts;
    counts = fill_nulls(path_, counts, valid, Nulls::Fill);
    if (!counts.clamp(INT64_MIN / unit, INT64_MAX / unit).equal(counts)) {
      fail(ErrorKind::Value, "column ", path_,
           " has a time that int64 nanoseconds cannot hold: they span the years 1677 to 2262");
    }
    return counts.mul(unit);
  }

  /// The values nested in rows, with nulls filled. Nulls where `counted` is false are ignored.
  Tensor inner(const Chunks& chunks, const Tensor& counted) const {
    const TableColumn found = numbers(chunks);
    if (!found.numbers.defined() || !found.valid.defined()) return found.numbers;
    return fill_nulls(
        path_, found.numbers,
        counted.defined() ? found.valid.logical_or(counted.logical_not()) : found.valid,
        options_.nulls);
  }

  Tensor fixed_lists(const Chunks& chunks, const Tensor& valid) const {
    const int64_t width = std::stoll(std::string(chunks.format().substr(3)));
    const Tensor flat =
        inner(chunks.child(0, width), valid.defined() ? valid.repeat_interleave(width) : valid);
    if (!flat.defined()) return {};
    Tensor rows = flat.unflatten(0, {chunks.length(), width});
    if (metadata(*chunks.type, arrow::kExtensionName) != arrow::kTensorExtension) return rows;
    return as_extension(rows, *chunks.type);
  }

  /// The values of all lists, end to end, and the length of each. A null list has none.
  std::pair<Tensor, Tensor> lists(const Chunks& chunks, const Tensor& valid) const {
    const bool is_large = chunks.format() == "+L";
    const Tensor lengths = aten::empty({chunks.length()}, at::kLong);
    auto* out = lengths.data_ptr<int64_t>();
    const Chunks items = chunks.map(chunks.type->children[0], [&](const ChunkSlice& slice) {
      for (int64_t row = 0; row < slice.length; ++row)
        *out++ = slice.offset(row + 1, is_large) - slice.offset(row, is_large);
      const int64_t first = slice.offset(0, is_large);
      return slice.part(slice.array->children[0], first,
                        slice.offset(slice.length, is_large) - first);
    });
    if (!has_nulls(valid)) return {inner(items, {}), lengths};
    const Tensor counted = valid.repeat_interleave(lengths, 0);
    const Tensor flat = inner(items, counted);
    return {flat.defined() ? take(flat, counted.nonzero().flatten()) : flat, lengths.mul(valid)};
  }

  Tensor even_lists(const Chunks& chunks, const Tensor& valid) const {
    if (has_nulls(valid) || chunks.slices.empty()) return {};
    const auto [flat, lengths] = lists(chunks, {});
    if (!flat.defined() || !lengths.eq(lengths[0]).all().item<bool>()) return {};
    return flat.unflatten(0, {chunks.length(), lengths[0].item<int64_t>()});
  }

  /// Flat lists that each hold an array of that shape.
  TableColumn shaped_lists(const Chunks& chunks, c10::DimVector shape, const Tensor& valid) const {
    auto [flat, lengths] = lists(chunks, valid);
    if (!flat.defined()) return {};
    const int64_t width = storage::byte_count(shape, at::kByte);
    if (!(has_nulls(valid) ? lengths.masked_select(valid) : lengths).eq(width).all().item<bool>()) {
      fail(ErrorKind::Value, "column ", path_, " has a row that does not fit its shape ",
           c10::IntArrayRef(shape));
    }
    if (has_nulls(valid)) {
      // Null rows take the row of zeros in front.
      const Tensor rows = aten::cat({flat.new_zeros({width}), flat.flatten()});
      flat = take(rows.view({valid.sum().item<int64_t>() + 1, width}), valid.cumsum(0).mul(valid));
    }
    shape.insert(shape.begin(), chunks.length());
    return {.numbers = flat.reshape(shape), .valid = valid};
  }

  TableColumn jagged(const Chunks& chunks, const Tensor& valid) const {
    const auto [flat, lengths] = lists(chunks, valid);
    if (!flat.defined()) return {};
    if (host.call == nullptr) {
      const c10::IntArrayRef sizes(lengths.const_data_ptr<int64_t>(), lengths.numel());
      return {.numbers = leaf::nest(flat.split_with_sizes(sizes), at::kStrided), .valid = valid};
    }
    const Tensor offsets = aten::cat({aten::zeros({1}, at::kLong), lengths.cumsum(0)});
    return {.numbers = leaf::call_host("torch.nested.nested_tensor_from_jagged", {flat, offsets}),
            .valid = valid};
  }

  /// `index_select`, for the wide unsigned types too.
  static Tensor take(const Tensor& tensor, const Tensor& rows) {
    const Tensor bytes = tensor.contiguous().unsqueeze(-1).view(at::kByte);
    return bytes.index_select(0, rows).view(tensor.scalar_type()).squeeze(-1);
  }

  static Chunks dictionaries(const Chunks& chunks) {
    return chunks.map(chunks.type->dictionary,
                      [](const ChunkSlice& slice) { return slice.dictionary(); });
  }

  /// Each row's index into the concatenated dictionaries of all chunks. A null is one past the end.
  Tensor indices(const Chunks& chunks) const {
    const Tensor found =
        values(chunks, arrow::dtype_of(chunks.format()).value()).to(at::kLong, false, true);
    auto* index = found.data_ptr<int64_t>();
    const int64_t null_index = dictionaries(chunks).length();
    int64_t before = 0;
    for (const ChunkSlice& slice : chunks.slices) {
      for (int64_t row = 0; row < slice.length; ++row, ++index) {
        const bool is_null = slice.is_null(row);
        if (!is_null && (*index < 0 || *index >= slice.array->dictionary->length))
          fail(ErrorKind::Value, "column ", path_, " has an index outside its dictionary");
        *index = is_null ? null_index : *index + before;
      }
      before += slice.array->dictionary->length;
    }
    return found;
  }

  TableColumn decoded(const Chunks& chunks, const Tensor& outer) const {
    const TableColumn known = numbers(dictionaries(chunks));
    if (!known.numbers.defined()) return {};
    c10::DimVector one_row(known.numbers.sizes());
    const Tensor valid = both(aten::ones({one_row[0]}, at::kBool), known.valid);
    one_row[0] = 1;
    const Tensor rows = indices(chunks);
    return {.numbers = take(aten::cat({known.numbers, known.numbers.new_zeros(one_row)}), rows),
            .valid = both(outer, take(aten::cat({valid, valid.new_zeros({1})}), rows))};
  }

  std::vector<Object> objects(const Chunks& chunks) const {
    const std::string_view format = chunks.format();
    std::vector<Object> found;
    if (chunks.type->dictionary != nullptr) {
      std::vector<Object> known = objects(dictionaries(chunks));
      known.emplace_back();
      const Tensor rows = indices(chunks);
      for (const int64_t index : c10::IntArrayRef(rows.const_data_ptr<int64_t>(), rows.numel()))
        found.push_back(known[index]);
    } else if (format == "n") {
      found.resize(chunks.length());
    } else if (format == "u" || format == "U" || format == "vu") {
      for (const ChunkSlice& slice : chunks.slices) {
        for (int64_t row = 0; row < slice.length; ++row) {
          found.push_back(slice.is_null(row) ? Object() : Object(text_at(slice, format, row)));
        }
      }
    } else {
      for (const ChunkSlice& slice : chunks.slices)
        std::ranges::move(foreign(*chunks.type, slice), std::back_inserter(found));
    }
    return found;
  }

  std::vector<Object> foreign(const ArrowSchema& type, const ChunkSlice& slice) const {
    if (!options_.objects)
      fail(ErrorKind::Type, "column ", path_, " has the unsupported Arrow type ", type.format);
    ArrowSchema schema = arrow::export_view(type, schema_);
    const std::shared_ptr<ArrowSchema> own_schema = arrow::adopt(schema);
    ArrowArray array = arrow::export_view(*slice.array, slice.owner);
    const std::shared_ptr<ArrowArray> own_array = arrow::adopt(array);
    own_array->offset = slice.start;
    own_array->length = slice.length;
    if (own_array->null_count != 0) own_array->null_count = -1;
    return options_.objects(path_, *own_schema, *own_array);
  }

  Path path_;
  const ArrowImport& options_;
  std::shared_ptr<const void> schema_;
};

void add_fields(Table& table, const Chunks& chunks, const Tensor& outer, const ArrowImport& options,
                const std::shared_ptr<const void>& schema, const Trail& trail) {
  const Tensor valid = both(outer, validity(chunks));
  if (chunks.type->n_children == 0 && trail.depth() > 0) table.empty_groups.push_back(trail.path());
  for (int64_t at = 0; at < chunks.type->n_children; ++at) {
    const Chunks child = chunks.child(at);
    const Key key(child.type->name != nullptr ? child.type->name : "");
    const Trail here(trail, key);
    if (child.format() == "+s")
      add_fields(table, child, valid, options, schema, here);
    else
      table.columns.push_back(Reader(here.path(), options, schema).column(child, valid));
  }
}

}  // namespace

Table read_arrow(ArrowArrayStream& stream, const ArrowImport& options) {
  if (stream.release == nullptr) fail(ErrorKind::Value, "the Arrow stream has been read already");
  const std::shared_ptr<ArrowArrayStream> source = arrow::adopt(stream);
  const auto check = [&](int code) {
    if (code == 0) return;
    const char* reason = source->get_last_error(source.get());
    fail(ErrorKind::Runtime,
         "the Arrow stream failed: ", reason != nullptr ? reason : std::strerror(code));
  };
  ArrowSchema type{};
  check(source->get_schema(source.get(), &type));
  const std::shared_ptr<ArrowSchema> schema = arrow::adopt(type);
  Chunks batches{.type = schema.get()};
  if (batches.format() != "+s") fail(ErrorKind::Type, "the Arrow stream is an array, not a table");
  for (ArrowArray next{};;) {
    check(source->get_next(source.get(), &next));
    if (next.release == nullptr) break;
    const std::shared_ptr<ArrowArray> batch = arrow::adopt(next);
    if (batch->length > 0)
      batches.slices.push_back({batch.get(), batch, batch->offset, batch->length});
  }
  Table table{.rows = batches.length()};
  add_fields(table, batches, {}, options, schema, Trail());
  return table;
}

}  // namespace tensorgrove
