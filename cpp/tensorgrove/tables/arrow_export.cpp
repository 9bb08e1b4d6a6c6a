#include <ATen/MapAllocator.h>
#include <ATen/ops/tensor.h>
#include <c10/core/RefcountedDeleter.h>

#include <array>
#include <cerrno>
#include <deque>
#include <mutex>
#include <unordered_set>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/core/read_only.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/storage/mmap.h"
#include "tensorgrove/tables/arrow.h"

namespace tensorgrove {
namespace {

constexpr std::array<std::pair<const char*, at::ScalarType>, 11> kFormats{{
    {"c", at::kChar},
    {"C", at::kByte},
    {"s", at::kShort},
    {"S", at::kUInt16},
    {"i", at::kInt},
    {"I", at::kUInt32},
    {"l", at::kLong},
    {"L", at::kUInt64},
    {"e", at::kHalf},
    {"f", at::kFloat},
    {"g", at::kDouble},
}};

struct ExportedBuffers {
  std::mutex mutex;
  std::unordered_multiset<const void*> addresses;
};

ExportedBuffers& exported_buffers() {
  // Never destroyed: a consumer may release an array while the process exits.
  static auto* const buffers = new ExportedBuffers;
  return *buffers;
}

/// The type and the data of one array.
struct Field {
  ArrowSchema* schema;
  ArrowArray* array;
};

template <class T>
void append_bytes(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

std::string tensor_metadata(c10::IntArrayRef shape) {
  const std::string parameters = "{\"shape\":[" + c10::Join(",", shape) + "]}";
  std::string bytes;
  append_bytes<int32_t>(bytes, 2);
  for (const std::string_view text : {arrow::kExtensionName, arrow::kTensorExtension,
                                      arrow::kExtensionMetadata, std::string_view(parameters)}) {
    append_bytes<int32_t>(bytes, text.size());
    bytes += text;
  }
  return bytes;
}

/// Builds the structs of a record batch, and owns them and all that they point to.
class BatchExport {
 public:
  explicit BatchExport(const ArrowExport& options) : is_shared_(options.is_shared) {}
  BatchExport(const BatchExport&) = delete;
  BatchExport& operator=(const BatchExport&) = delete;
  ~BatchExport() {
    ExportedBuffers& exported = exported_buffers();
    const std::scoped_lock lock(exported.mutex);
    for (const auto& [tensor, address] : shared_)
      exported.addresses.erase(exported.addresses.find(address));
  }

  Field container(const TensorDict& td, const ArrowExport& options, const Trail& trail) {
    const Entries entries = entries_of("to_arrow", td, trail);
    std::vector<Field> children;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Trail here(trail, entries.key(i));
      const Value& value = entries.value(i);
      if (entries.key(i).text().find('\0') != std::string::npos)
        fail(ErrorKind::Value, "to_arrow: the key ", here, " has a null character");
      children.push_back(value.is_tensor()   ? tensor(value.tensor(), here)
                         : value.is_nested() ? container(value.node(), options, here)
                                             : objects(as_non_tensor(value.node()), options, here));
      children.back().schema->name = keep(entries.key(i).text());
    }
    return field("+s", length_of("to_arrow", td, 0), {nullptr}, children);
  }

 private:
  struct Parts {
    ArrowSchema schema;
    ArrowArray array;
    std::vector<const void*> buffers;
    std::vector<ArrowSchema*> schemas;
    std::vector<ArrowArray*> arrays;
  };

  const char* keep(std::string bytes) {
    // Force a heap allocation, which is aligned for any type.
    bytes.reserve(64);
    return bytes_.emplace_back(std::move(bytes)).c_str();
  }

  /// Keeps the tensor's present memory alive for Arrow, even if `resize_` or the like replaces it.
  void hold_memory(const Tensor& tensor) {
    const c10::Storage& storage = tensor.storage();
    if (const storage::Window* window = storage::window_of(tensor)) {
      foreign_.push_back(window->region);
      return;
    }
    // Such memory never moves, and is recognised by its deleter, which refcounting would replace.
    const bool is_shared = at::MapAllocator::fromDataPtr(storage.data_ptr()) != nullptr ||
                           (!storage.resizable() && is_shared_ && is_shared_(tensor));
    if (is_shared || store_of(tensor) != nullptr) return;
    memory_.push_back(c10::newStorageImplFromRefcountedDataPtr(storage));
  }

  const void* share(const Tensor& tensor) {
    if (tensor.numel() == 0) return keep({});
    hold_memory(tensor);
    const void* address = shared_.emplace_back(tensor.storage(), tensor.const_data_ptr()).second;
    ExportedBuffers& exported = exported_buffers();
    const std::scoped_lock lock(exported.mutex);
    exported.addresses.insert(address);
    return address;
  }

  const void* bitmap(int64_t count, c10::function_ref<bool(int64_t)> is_set) {
    std::string bits((count + 7) / 8, '\0');
    for (uint64_t at = 0; std::cmp_less(at, count); ++at) {
      if (is_set(at)) bits[at / 8] = static_cast<uint8_t>(bits[at / 8]) | (1U << (at % 8));
    }
    return keep(std::move(bits));
  }

  Field field(std::string format, int64_t length, std::vector<const void*> buffers,
              c10::ArrayRef<Field> children = {}) {
    Parts& parts = parts_.emplace_back(Parts{.buffers = std::move(buffers)});
    for (const Field& child : children) {
      parts.schemas.push_back(child.schema);
      parts.arrays.push_back(child.array);
    }
    parts.schema = {.format = keep(std::move(format)),
                    .name = "item",
                    .flags = ARROW_FLAG_NULLABLE,
                    .n_children = std::ssize(children),
                    .children = parts.schemas.data()};
    parts.array = {.length = length,
                   .n_buffers = std::ssize(parts.buffers),
                   .n_children = std::ssize(children),
                   .buffers = parts.buffers.data(),
                   .children = parts.arrays.data()};
    return {&parts.schema, &parts.array};
  }

  Field tensor(const Tensor& given, const Trail& trail) {
    if (given.is_nested()) return jagged(given, trail);
    const bool is_known = arrow::format_of(given.scalar_type()) != nullptr;
    if (given.layout() != at::kStrided || leaf::is_unbatched(given) ||
        !(is_known || given.is_floating_point() || given.scalar_type() == at::kBool)) {
      fail(ErrorKind::Value, "to_arrow: entry ", trail,
           " is complex, sparse, quantized or unbatched, which no Arrow type is");
    }
    Tensor plain = given.detach().cpu().resolve_neg().contiguous();
    if (!is_known && plain.is_floating_point()) plain = plain.to(at::kFloat);
    if (!leaf::is_cpu_memory(plain))
      fail(ErrorKind::Value, "to_arrow: the values of entry ", trail, " cannot be read");
    const Field flat = flat_numbers(plain);
    if (plain.dim() == 1) return flat;
    const c10::IntArrayRef features = plain.sizes().slice(1);
    const Field rows =
        field(c10::str("+w:", c10::multiply_integers(features)), plain.size(0), {nullptr}, flat);
    rows.schema->metadata = keep(tensor_metadata(features));
    return rows;
  }

  Field flat_numbers(const Tensor& plain) {
    const int64_t count = plain.numel();
    if (plain.scalar_type() != at::kBool)
      return field(arrow::format_of(plain.scalar_type()), count, {nullptr, share(plain)});
    const auto* flags = static_cast<const uint8_t*>(plain.const_data_ptr());
    return field("b", count, {nullptr, bitmap(count, [&](int64_t at) { return flags[at] != 0; })});
  }

  Field jagged(const Tensor& given, const Trail& trail) {
    const Shape shape = leaf::shape_of(given);
    if (shape.size() < 2 || is_ragged(ShapeRef(shape).slice(2))) {
      fail(ErrorKind::Value, "to_arrow: entry ", trail,
           " must be ragged along dimension 1 alone. Transpose it first.");
    }
    Tensors parts = leaf::parts_of(given);
    if (parts.size() != 2) {
      const std::vector<Tensor> rows = leaf::rows_of(given);
      std::vector<int64_t> offsets{0};
      for (const Tensor& row : rows) offsets.push_back(offsets.back() + row.size(0));
      parts = {rows.empty() ? parts[0] : aten::cat(rows), at::tensor(offsets)};
    }
    const Tensor offsets = parts[1].to(at::kCPU, at::kLong).contiguous();
    return field("+L", offsets.numel() - 1, {nullptr, share(offsets)}, tensor(parts[0], trail));
  }

  Field objects(const NonTensorNode& node, const ArrowExport& options, const Trail& trail) {
    const ObjectArray array = node.array();
    const std::vector<Object> items = array.items();
    const auto is_text = [](const Object& item) { return !item || item.type_name() == "str"; };
    if (std::ranges::all_of(items, is_text)) {
      Field rows = texts(items);
      const c10::IntArrayRef sizes = array.layout().sizes;
      for (size_t dim = sizes.size() - 1; dim > 0; --dim) {
        rows = field(c10::str("+w:", sizes[dim]), c10::multiply_integers(sizes.slice(0, dim)),
                     {nullptr}, rows);
      }
      return rows;
    }
    if (!options.objects) fail(ErrorKind::Type, "to_arrow: entry ", trail, " is not all text");
    ArrowSchema schema{};
    ArrowArray data{};
    options.objects(trail.path(), array, schema, data);
    foreign_.push_back(arrow::adopt(data));
    // Copy the schema, so that we can rename the copy and its producer still frees the original.
    const std::shared_ptr<ArrowSchema> type = arrow::adopt(schema);
    foreign_.push_back(type);
    Parts& parts = parts_.emplace_back(Parts{.schema = *type, .array = data});
    return {&parts.schema, &parts.array};
  }

  Field texts(const std::vector<Object>& items) {
    std::string characters;
    std::vector<int64_t> ends{0};
    for (const Object& item : items) {
      if (item) characters += item.text();
      ends.push_back(std::ssize(characters));
    }
    const bool is_large = ends.back() > INT32_MAX;
    const int64_t count = std::ssize(items);
    const Field result = field(
        is_large ? "U" : "u", count,
        {bitmap(count, [&](int64_t at) { return static_cast<bool>(items[at]); }),
         share(at::tensor(ends).to(is_large ? at::kLong : at::kInt)), keep(std::move(characters))});
    result.array->null_count = count - std::ranges::count_if(items, &Object::operator bool);
    return result;
  }

  std::function<bool(const Tensor&)> is_shared_;
  std::deque<Parts> parts_;
  std::deque<std::string> bytes_;
  std::vector<std::pair<c10::Storage, const void*>> shared_;
  std::vector<c10::Storage> memory_;
  std::vector<std::shared_ptr<const void>> foreign_;
};

struct Stream {
  std::shared_ptr<BatchExport> owner;
  Field batch;
  bool is_read = false;

  static Stream& of(ArrowArrayStream* stream) {
    return *static_cast<Stream*>(stream->private_data);
  }
};

template <class Struct>
int export_to(Struct* out, const Struct& source, const Stream& stream) noexcept {
  try {
    *out = arrow::export_view(source, stream.owner);
    return 0;
  } catch (...) {
    return ENOMEM;
  }
}

}  // namespace

bool arrow::is_exported_tensor(const void* buffer) {
  ExportedBuffers& exported = exported_buffers();
  const std::scoped_lock lock(exported.mutex);
  return exported.addresses.contains(buffer);
}

std::optional<at::ScalarType> arrow::dtype_of(std::string_view format) {
  for (const auto& [known, dtype] : kFormats) {
    if (format == known) return dtype;
  }
  return std::nullopt;
}

const char* arrow::format_of(at::ScalarType dtype) {
  for (const auto& [format, known] : kFormats) {
    if (dtype == known) return format;
  }
  return nullptr;
}

ArrowArrayStream to_arrow(const TensorDict& td, const ArrowExport& options) {
  if (!Value(td).is_nested()) fail(ErrorKind::Type, "to_arrow: non-tensor data has no columns");
  auto owner = std::make_shared<BatchExport>(options);
  const TensorDict rows = td.dim() == 1 ? td : reshape(dense(td), {numel(td.batch_size())});
  const Field batch = owner->container(rows, options, Trail());
  batch.schema->name = "";
  batch.schema->flags = 0;
  return {.get_schema =
              [](ArrowArrayStream* self, ArrowSchema* out) {
                return export_to(out, *Stream::of(self).batch.schema, Stream::of(self));
              },
          .get_next =
              [](ArrowArrayStream* self, ArrowArray* out) {
                Stream& stream = Stream::of(self);
                out->release = nullptr;
                if (std::exchange(stream.is_read, true)) return 0;
                return export_to(out, *stream.batch.array, stream);
              },
          .get_last_error = [](ArrowArrayStream* /*self*/) -> const char* { return nullptr; },
          .release =
              [](ArrowArrayStream* self) {
                delete &Stream::of(self);
                self->release = nullptr;
              },
          .private_data = new Stream{.owner = std::move(owner), .batch = batch}};
}

ArrowArrayStream to_arrow(const Table& table, const ArrowExport& options) {
  std::vector<Item> entries;
  entries.reserve(table.columns.size());
  for (const TableColumn& column : table.columns) {
    entries.push_back({.path = column.name,
                       .value = column.numbers.defined()
                                    ? Value(column.numbers)
                                    : non_tensor(ObjectArray(column.objects, table.rows))});
  }
  return to_arrow(make_tensordict(entries, {.batch = {table.rows}}), options);
}

}  // namespace tensorgrove
