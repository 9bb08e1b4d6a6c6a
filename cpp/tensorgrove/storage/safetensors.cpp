#include "tensorgrove/storage/safetensors.h"

#include <array>

#include "tensorgrove/leaf/route.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/staging.h"
#include "tensorgrove/storage/zip.h"

namespace tensorgrove::storage {
namespace {

constexpr const char* kOp = "to_safetensors";
constexpr const char* kMetadata = "__metadata__";
constexpr const char* kStructure = "tensordict";
/// The format's own limit.
constexpr int64_t kMaxHeader = 100'000'000;

using NamedValue = std::pair<std::string_view, at::ScalarType>;
constexpr std::array<NamedValue, 20> kDtypes{{{"BOOL", at::kBool},
                                              {"U8", at::kByte},
                                              {"I8", at::kChar},
                                              {"U16", at::kUInt16},
                                              {"I16", at::kShort},
                                              {"U32", at::kUInt32},
                                              {"I32", at::kInt},
                                              {"U64", at::kUInt64},
                                              {"I64", at::kLong},
                                              {"F16", at::kHalf},
                                              {"BF16", at::kBFloat16},
                                              {"F32", at::kFloat},
                                              {"F64", at::kDouble},
                                              {"C64", at::kComplexFloat},
                                              {"F4", at::kFloat4_e2m1fn_x2},
                                              {"F8_E4M3", at::kFloat8_e4m3fn},
                                              {"F8_E5M2", at::kFloat8_e5m2},
                                              {"F8_E8M0", at::kFloat8_e8m0fnu},
                                              {"F8_E4M3FNUZ", at::kFloat8_e4m3fnuz},
                                              {"F8_E5M2FNUZ", at::kFloat8_e5m2fnuz}}};

/// Whether an element holds two values, each of which the format counts in the last dimension.
bool is_packed(at::ScalarType dtype) { return dtype == at::kFloat4_e2m1fn_x2; }

/// Collapses a stack of equal strings to one value, the only form that tensordict reads as text.
Value as_one_if_equal(const Value& value) {
  if (!value.is_non_tensor()) return value;
  const std::vector<Object> items = as_non_tensor(value.node()).array().items();
  return are_one_string(items) ? non_tensor(items.front(), value.node()->header) : value;
}

class Writer {
 public:
  Json level(const TensorDict& td, const Trail& trail) {
    Json result = Json().add("batch_size", to_json(td.batch_size()));
    result.add("names", td->header.names.empty() ? Json() : names_to_json(td));
    if (td->is_lazy()) result.add("stack_dim", td->members()->dim);
    if (tensorclass_of(td->header.tag) != nullptr)
      result.add("class", format_class(codec().name_of_class(td->header.tag)));
    Json keys = Json::Members();
    const Entries entries = all_entries(td, trail);
    for (size_t at = 0; at < entries.size(); ++at) {
      const Trail here(trail, entries.key(at));
      keys.add(here.key().text(), entry(entries.value(at), here));
    }
    result.add("keys", std::move(keys));
    return result;
  }

  void write(const Json& root, const fs::path& path) {
    // Wide elements first: the format allows no gaps, and every tensor is then aligned.
    std::ranges::stable_sort(tensors_, std::greater(), &Named::width);
    const std::string structure = Json().add("version", kFormatVersion).add("root", root).dump();
    Json header = Json().add(kMetadata, Json().add(kStructure, structure).add("format", "pt"));
    int64_t end = 0;
    for (Named& tensor : tensors_) {
      const int64_t start = std::exchange(end, end + tensor.content.size());
      header.add(tensor.name, tensor.record.add("data_offsets", Json::Array{start, end}));
    }
    std::string text = header.dump();
    text.resize((text.size() + 7) / 8 * 8, ' ');
    if (std::ssize(text) > kMaxHeader)
      fail(ErrorKind::Value, kOp, ": names and text may take ", kMaxHeader,
           " bytes at most. Use save().");
    codec().blocking([&] {
      StagedFile(path).write([&](File& file) {
        file.append(little_endian(text.size(), 8) + text);
        for (const Named& tensor : tensors_) tensor.content.append_to(file);
      });
    });
  }

 private:
  struct Named {
    std::string name;
    int64_t width;
    Json record;
    Content content;
  };

  static Entries all_entries(const TensorDict& td, const Trail& trail) {
    try {
      if (is_ragged(td.batch_size()))
        fail(ErrorKind::Value, kOp, ": batch sizes differ at ", trail);
      const Entries sorted = entries_of(kOp, td, trail);
      TensorDict first = td;
      while (first->is_lazy() && !first->members()->list.empty()) first = first->members()->list[0];
      Entries entries;
      for (const Key& key : keys_of(first))
        entries.append(key, td->is_lazy() ? as_one_if_equal(*sorted.find(key)) : *sorted.find(key));
      return entries;
    } catch (const Error& error) {
      fail(ErrorKind::Type, error.what(), " (safetensors holds only lazy stacks of equal members)");
    }
  }

  Json entry(const Value& value, const Trail& trail) {
    if (value.is_nested()) return Json().add("td", level(value.node(), trail));
    if (value.is_non_tensor()) {
      const Json values = require_json(kOp, trail, value.node(), ErrorKind::Type);
      Json notes =
          notes_on(value.node(), values).add("stack", as_non_tensor(value.node()).is_stack());
      return Json().add("non_tensor", values).add("notes", std::move(notes));
    }
    const Tensor& tensor = value.tensor();
    const auto* dtype = std::ranges::find(kDtypes, tensor.scalar_type(), &NamedValue::second);
    if (tensor.is_nested() || tensor.layout() != at::kStrided || dtype == kDtypes.end())
      fail(ErrorKind::Type, kOp, ": entry ", trail,
           " is nested or sparse, or has a dtype that the format lacks. Use save().");
    const std::string name = trail.path().join(".");
    if (!names_.insert(name).second)
      fail(ErrorKind::Value, kOp, ": entry ", trail, " would get the name ", Path(name),
           ", which is taken");
    c10::DimVector sizes(tensor.sizes());
    if (is_packed(dtype->second)) {
      if (sizes.empty()) fail(ErrorKind::Type, kOp, ": entry ", trail, " needs a dimension");
      sizes.back() *= 2;
    }
    tensors_.push_back({name, tensor.element_size(),
                        Json()
                            .add("dtype", std::string(dtype->first))
                            .add("shape", to_json(c10::IntArrayRef(sizes))),
                        Content(kOp, trail, tensor)});
    Json result = Json().add("tensor", name);
    if (leaf::is_unbatched(tensor)) result.add("unbatched", true);
    return result;
  }

  std::vector<Named> tensors_;
  FileNames names_{kMetadata};
};

using NamedTensors = std::map<std::string, Tensor>;

NamedTensors read_tensors(const std::shared_ptr<const Region>& region, const Json& header,
                          int64_t data) {
  NamedTensors tensors;
  std::vector<std::pair<int64_t, int64_t>> spans;
  const int64_t available = std::ssize(region->bytes()) - data;
  for (const Json::Member& member : header.members()) {
    if (member.first == kMetadata) continue;
    reading_entry(member.first, [&] {
      const Json& record = member.second;
      const auto* dtype = std::ranges::find(kDtypes, record.at("dtype").text(), &NamedValue::first);
      if (dtype == kDtypes.end())
        fail(ErrorKind::Value, "torch has no dtype for ", record.at("dtype").text());
      c10::DimVector sizes = sizes_from(record.at("shape"));
      if (is_packed(dtype->second)) {
        if (sizes.empty() || sizes.back() % 2 != 0)
          fail(ErrorKind::Value, "torch holds F4 in pairs, but its last dimension is not even");
        sizes.back() /= 2;
      }
      const Json::Array& span = record.at("data_offsets").items();
      if (span.size() != 2 || span[1].count() - span[0].count() != byte_count(sizes, dtype->second))
        fail(ErrorKind::Value, "its bytes do not match its shape");
      if (span[1].count() > available) fail(ErrorKind::Value, "the file is cut short");
      spans.emplace_back(span[0].count(), span[1].count());
      tensors[member.first] =
          view_or_copy({region, data + span[0].count(), Window::Kind::Plain}, sizes, dtype->second);
    });
  }
  spans.emplace_back(available, available);
  std::ranges::sort(spans);
  int64_t end = 0;
  for (const auto& [start, stop] : spans) {
    if (start != std::exchange(end, stop))
      fail(ErrorKind::Value, "its tensors overlap, or leave a gap");
  }
  return tensors;
}

/// Another tool's tensors, nested at the dots in their names. Where the start of a name is itself a
/// tensor's, it is not split: `fc.weight.absmax` lies beside `fc.weight`, as "weight.absmax".
TensorDict nest_by_names(const NamedTensors& tensors) {
  const TensorDict td = make_node({});
  for (const auto& [name, tensor] : tensors) {
    Path path;
    size_t start = 0;
    for (size_t dot = name.find('.'); dot != name.npos && !tensors.contains(name.substr(0, dot));
         dot = name.find('.', start)) {
      if (path.size() == kMaxDepth) fail(ErrorKind::Value, "a name has too many dots");
      path.emplace_back(name.substr(start, dot - start));
      start = dot + 1;
    }
    path.emplace_back(name.substr(start));
    set(td, path, tensor);
  }
  return td;
}

TensorDict read_level(const Json& level, NamedTensors& unused);

Value read_value(const Json& entry, ShapeRef batch, NamedTensors& unused) {
  if (!entry.get("td").is_null()) return read_level(entry.at("td"), unused);
  if (!entry.get("tensor").is_null()) {
    const auto found = unused.extract(entry.at("tensor").text());
    if (found.empty()) fail(ErrorKind::Value, "its tensor is missing");
    return entry.get("unbatched").is_null() ? found.mapped()
                                            : codec().unbatched(found.mapped(), batch);
  }
  const Json& notes = entry.get("notes");
  Object value = object_from(entry.at("non_tensor"), notes);
  const bool is_stack = !notes.is_null() && notes.at("stack").flag();
  return is_stack ? stacked_values(value, notes) : one_value(std::move(value), notes, batch);
}

TensorDict read_level(const Json& level, NamedTensors& unused) {
  const Shape batch = to_shape(sizes_from(level.at("batch_size")));
  TensorDict td =
      make_node({.batch = batch, .names = names_from(level.get("names"), batch.size())});
  for (const Json::Member& member : level.at("keys").members())
    reading_entry(member.first,
                  [&] { put_loaded(td, member.first, read_value(member.second, batch, unused)); });
  if (const Json& dim = level.get("stack_dim"); !dim.is_null()) {
    // A small file could imply a vast number of members. In that case the container stays dense.
    const int64_t parts = std::ssize(nodes_of(td)) + std::ssize(tensors_of(td));
    if (batch[wrap_dim("stack_dim", dim.count(), batch.size())] <= kMaxImplied / parts)
      td = to_lazystack(td, dim.count());
  }
  return level.get("class").is_null() ? td : as_instance(td, class_from(level.at("class")));
}

}  // namespace

void save_safetensors(const TensorDict& td, const fs::path& path) {
  if (!Value(td).is_nested())
    fail(ErrorKind::Type, kOp, ": put non-tensor data in a tensordict first");
  Writer writer;
  const Json root = writer.level(td, Trail());
  writer.write(root, path);
}

TensorDict load_safetensors(const fs::path& path) {
  const auto region = Region::open(path, MapMode::Private);
  return reading(path, [&] {
    const Bytes bytes = region->bytes();
    const int64_t length =
        bytes.size() < 10 || bytes[7] != 0 ? INT64_MAX : read_little_endian(bytes, 0, 8);
    if (length > std::min(kMaxHeader, std::ssize(bytes) - 8))
      fail(ErrorKind::Value, "it is not a safetensors file, or it is cut short");
    const Json header = Json::parse(bytes.substr(8, length));
    NamedTensors tensors = read_tensors(region, header, 8 + length);
    const Json& text = header.get(kMetadata).get(kStructure);
    if (text.is_null()) return nest_by_names(tensors);
    const Json structure = Json::parse(text.text());
    check_version(structure.at("version"));
    TensorDict td = read_level(structure.at("root"), tensors);
    if (!tensors.empty())
      fail(ErrorKind::Value, "its structure leaves out the tensor ", Path(tensors.begin()->first));
    return td;
  });
}

}  // namespace tensorgrove::storage
