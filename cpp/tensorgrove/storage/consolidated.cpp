#include "tensorgrove/storage/consolidated.h"

#include <array>
#include <unordered_map>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/buffer.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/walk.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/staging.h"
#include "tensorgrove/storage/text_backing.h"
#include "tensorgrove/storage/zip.h"

namespace tensorgrove::storage {
namespace {

constexpr const char* kOp = "consolidate";
/// tensordict ignores no member of its JSON, so our additions to the format are a document of their
/// own, in front of that. Its JSON then starts with this character, which tensordict never writes.
constexpr char kFollowsExtras = '\n';
/// Where release 0.1.0 has those additions, in each node.
constexpr const char* kInlineExtras = "size";
constexpr std::array<std::string_view, 4> kReserved{"cls", "cls_metadata", "leaves", "non_tensors"};
constexpr std::string_view kValues = "<NJT_VALUES>";
constexpr std::string_view kLengths = "<NJT_LENGTHS>";
constexpr std::string_view kOffsets = "<NJT_OFFSETS>";

Json to_json(const std::optional<at::Device>& device) { return device ? Json("cpu") : Json(); }

/// What describes a node: tensordict's JSON, and our additions.
struct Description {
  Json meta;
  Json own;
};

/// The JSON that ends `bytes`, before its length. Takes both off `bytes`.
std::string_view pop_document(Bytes& bytes) {
  const int64_t end = std::ssize(bytes) - 8;
  const int64_t length =
      end < 2 || bytes.back() != 0 ? INT64_MAX : read_little_endian(bytes, end, 8);
  const std::string_view text = length > end ? "" : bytes.substr(end - length, length);
  // tensordict pads it with spaces.
  if (!text.substr(0, text.find_last_not_of(' ') + 1).ends_with('}'))
    fail(ErrorKind::Value, "it is not a consolidated file, or it is cut short");
  bytes = bytes.substr(0, end - length);
  return text;
}

std::string with_length(const std::string& text) { return text + little_endian(text.size(), 8); }

/// Writes the JSON for a container whose tensors, in the order of a walk, start at `offsets`.
class MetadataWriter {
 public:
  explicit MetadataWriter(c10::IntArrayRef offsets) : offsets_(offsets) {}

  Description node(const TensorDict& td, const Trail& trail, const Object& stated = {}) {
    const bool is_dense = td->kind() == Node::Kind::Dense;
    Level level;
    Json own = Json().add("version", kFormatVersion);
    Json header;
    std::string type = "TensorDict";
    if (is_dense) {
      header.add("device", to_json(td->header.device)).add("names", names_to_json(td));
      header.add("batch_size", storage::to_json(td.batch_size()));
      const Entries entries = td->entries();
      for (size_t at = 0; at < entries.size(); ++at) {
        const Trail here(trail, entries.key(at));
        entry(level, here.key().text(), entries.value(at), here);
      }
    } else {
      type = td->is_lazy() ? "LazyStackedTensorDict" : "NonTensorStack";
      const std::optional<Lazy> lazy = td->is_lazy() ? std::make_optional<Lazy>(td) : std::nullopt;
      const size_t dim = lazy ? lazy->dim() : 0;
      header.add("stack_dim", dim).add("stack_dim_name", storage::to_json(td->header.names[dim]));
      if (!lazy && numel(td.batch_size()) > kMaxImplied)
        fail(ErrorKind::Value, kOp, ": entry ", trail, " has more than ", kMaxImplied,
             " values. Use save().");
      const std::vector<TensorDict> members = lazy ? lazy->members() : unbind(td, 0);
      for (size_t at = 0; at < members.size(); ++at)
        entry(level, std::to_string(at), members[at], trail, td->header.tag);
      if (members.empty()) own.add("shape", storage::to_json(td.batch_size()));
    }
    if (Value(td).is_nested() && tensorclass_of(td->header.tag) != nullptr &&
        !td->header.tag.is(stated)) {
      const std::string name = format_class(codec().name_of_class(td->header.tag));
      own.add("class", name);
      if (is_dense && trail.depth() > 0) type = name;
    }
    header.add("is_locked", td->locked());
    own.add("entries", std::move(level.entries)).add("displaced", std::move(level.displaced));
    own.add("children", std::move(level.extras));
    Json result = std::move(level.children);
    result.add("cls", type)
        .add("cls_metadata", std::move(header))
        .add("leaves", std::move(level.leaves));
    result.add("non_tensors", std::move(level.objects));
    return {.meta = std::move(result), .own = std::move(own)};
  }

 private:
  struct Level {
    Json leaves = Json::Members();
    Json objects = Json::Members();
    Json children;
    /// The children whose keys are among `kReserved`.
    Json displaced;
    /// Our additions for each child.
    Json extras;
    /// All keys in order, each with its notes (see `notes_on`).
    Json entries = Json::Members();
  };

  void entry(Level& level, const std::string& key, const Value& value, const Trail& trail,
             const Object& stated = {}) {
    Json notes;
    if (value.is_tensor()) {
      tensor(level.leaves, key, value.tensor(), trail);
      if (leaf::is_unbatched(value.tensor())) notes.add("unbatched", true);
    } else if (value.is_non_tensor() && !as_non_tensor(value.node()).is_stack()) {
      Json data = require_json(kOp, trail, value.node(), ErrorKind::Runtime);
      notes = notes_on(value.node(), data);
      level.objects.add(key, Json::Array{std::move(data), notes.at("shape"),
                                         to_json(value.node()->header.device)});
      if (notes.members().size() == 1) notes = Json();
    } else {
      Description child = node(value.node(), trail, stated);
      (std::ranges::count(kReserved, key) > 0 ? level.displaced : level.children)
          .add(key, std::move(child.meta));
      level.extras.add(key, std::move(child.own));
    }
    level.entries.add(key, std::move(notes));
  }

  Json::Array place(const Tensor& part) {
    const int64_t start = offsets_.at(next_++);
    return {storage::to_json(part.scalar_type()), storage::to_json(part.sizes()), start,
            start + byte_count(part.sizes(), part.scalar_type()), 0};
  }

  void tensor(Json& leaves, const std::string& key, const Tensor& tensor, const Trail& trail) {
    if (key.starts_with("<NJT"))
      fail(ErrorKind::Value, kOp, ": the format keeps the key ", trail, " for itself");
    const Tensors parts = leaf::parts_of(tensor);
    if (parts.size() == 1) {
      leaves.add(key, place(tensor));
      return;
    }
    leaves.add(std::string(kValues) + key, place(parts[0]));
    Json::Array offsets = place(parts[1]);
    offsets.emplace_back(leaf::jagged_dim(tensor));
    if (parts.size() > 2) leaves.add(std::string(kLengths) + key, place(parts[2]));
    leaves.add(std::string(kOffsets) + key, std::move(offsets));
  }

  c10::IntArrayRef offsets_;
  size_t next_ = 0;
};

class MetadataReader {
 public:
  MetadataReader(std::shared_ptr<const Region> region, int64_t size)
      : region_(std::move(region)),
        buffer_(view_window({region_, 0, Window::Kind::Plain}, size, at::kByte)) {}

  const Tensor& buffer() const { return buffer_; }

  TensorDict node(const Json& meta, const Json& extras) const {
    const Json& given = meta.get(kInlineExtras);
    const Json& own =
        given.find<Json::Members>() != nullptr && given.get("cls").is_null() ? given : extras;
    check_version(own.get("version"));
    const Json& header = meta.at("cls_metadata");
    const std::string& type = meta.at("cls").text();
    const bool is_stack = type == "LazyStackedTensorDict" || type == "NonTensorStack";
    const Shape batch = is_stack ? Shape() : to_shape(sizes_from(header.at("batch_size")));
    Values values = entries(meta, own, batch);

    TensorDict td =
        is_stack ? stack(type, values, header, own)
                 : make_node({.batch = batch,
                              .names = names_from(header.get("names"), batch.size()),
                              .device = header.get("device").is_null() ? std::optional<at::Device>()
                                                                       : at::kCPU});
    for (size_t at = 0; !is_stack && at < values.size(); ++at)
      reading_entry(values[at].first, [&] { put_loaded(td, values[at].first, values[at].second); });
    if (!own.get("class").is_null() && Value(td).is_nested())
      return as_instance(td, class_from(own.at("class")));
    return is_stack || type == "TensorDict" ? td : as_instance(td, class_from(type));
  }

 private:
  using Values = std::vector<std::pair<std::string, Value>>;

  Values entries(const Json& meta, const Json& own, ShapeRef batch) const {
    std::unordered_map<std::string_view, std::pair<size_t, const Json*>> stated;
    if (const auto* listed = own.get("entries").find<Json::Members>()) {
      for (const auto& [key, notes] : *listed) stated.try_emplace(key, stated.size(), &notes);
    }
    const Json no_notes;
    const auto notes_of = [&](const std::string& key) -> const Json& {
      return stated.contains(key) ? *stated.at(key).second : no_notes;
    };
    Values values = tensors(meta.at("leaves"));
    for (auto& [key, value] : values) {
      if (!notes_of(key).get("unbatched").is_null())
        value = codec().unbatched(value.tensor(), batch);
    }
    for (const auto& [key, record] : meta.at("non_tensors").members()) {
      if (record.items().size() < 2) fail(ErrorKind::Value, "entry ", Path(key), " has no shape");
      const Json& notes = notes_of(key);
      values.emplace_back(key, one_value(object_from(record.items()[0], notes), notes,
                                         to_shape(sizes_from(record.items()[1]))));
    }
    std::unordered_map<std::string_view, const Json*> extras;
    if (const auto* listed = own.get("children").find<Json::Members>()) {
      for (const auto& [key, each] : *listed) extras.try_emplace(key, &each);
    }
    const auto add_child = [&](const std::string& key, const Json& child) {
      values.emplace_back(key, node(child, extras.contains(key) ? *extras.at(key) : no_notes));
    };
    for (const auto& [key, child] : meta.members()) {
      const bool is_child = key == kInlineExtras ? child.find<Json::Members>() != nullptr &&
                                                       !child.get("cls").is_null()
                                                 : std::ranges::count(kReserved, key) == 0;
      if (is_child) add_child(key, child);
    }
    if (const auto* displaced = own.get("displaced").find<Json::Members>()) {
      for (const auto& [key, child] : *displaced) add_child(key, child);
    }
    if (stated.empty()) return values;
    const auto is_stated = [&](const auto& entry) { return stated.contains(entry.first); };
    if (values.size() != stated.size() || !std::ranges::all_of(values, is_stated))
      fail(ErrorKind::Value, "its entries are not those that it lists");
    std::ranges::sort(values, {}, [&](const auto& entry) { return stated.at(entry.first).first; });
    return values;
  }

  Values tensors(const Json& leaves) const {
    Values values;
    Tensor rows;
    Tensor lengths;
    for (const Json::Member& member : leaves.members()) {
      const std::string& key = member.first;
      reading_entry(key, [&] {
        const Json::Array& record = member.second.items();
        const Tensor part = tensor(record);
        if (key.starts_with(kValues)) {
          rows = part;
        } else if (key.starts_with(kLengths)) {
          lengths = part;
        } else if (key.starts_with(kOffsets)) {
          const int64_t dim = record.size() > 5 && !record[5].is_null() ? record[5].count() : 1;
          values.emplace_back(
              key.substr(kOffsets.size()),
              loaded_jagged(std::exchange(rows, {}), part, std::exchange(lengths, {}), dim));
        } else {
          values.emplace_back(key, part);
        }
      });
    }
    if (rows.defined()) fail(ErrorKind::Value, "a jagged tensor has no offsets");
    return values;
  }

  Tensor tensor(const Json::Array& record) const {
    if (record.size() < 5) fail(ErrorKind::Value, "its record is incomplete");
    const at::ScalarType dtype = dtype_from(record[0]);
    const c10::DimVector sizes = sizes_from(record[1]);
    const int64_t start = record[2].count();
    const int64_t stop = record[3].count();
    if (stop > buffer_.numel() || start > stop ||
        stop - start - record[4].count() != byte_count(sizes, dtype))
      fail(ErrorKind::Value, "a tensor of shape ", c10::IntArrayRef(sizes),
           " does not fit the bytes from ", start, " to ", stop, " of ", buffer_.numel());
    const auto width = static_cast<int64_t>(c10::elementSize(dtype));
    if (start % width != 0)
      return view_or_copy({region_, start, Window::Kind::Plain}, sizes, dtype);
    return leaf::over(buffer_.storage(), start / width, sizes, dtype);
  }

  static TensorDict stack(const std::string& type, const Values& values, const Json& header,
                          const Json& own) {
    std::vector<TensorDict> members(values.size());
    for (const auto& [key, value] : values) {
      const int64_t at = Json(Json::Number{key}).count();
      if (at >= std::ssize(members) || members[at].defined() || !value.is_node())
        fail(ErrorKind::Value, "a stack cannot have the member ", Path(key));
      members[at] = value.node();
    }
    TensorDict td = loaded_stack(std::move(members), header.at("stack_dim"),
                                 header.get("stack_dim_name"), own.get("shape"));
    if (type != "NonTensorStack" || !values.empty()) return td;
    return non_tensor(ObjectArray(std::vector<Object>(), pinned(td.batch_size())));
  }

  std::shared_ptr<const Region> region_;
  Tensor buffer_;
};

}  // namespace

TensorDict save_consolidated(const TensorDict& td, const fs::path& path) {
  if (!Value(td).is_nested())
    fail(ErrorKind::Type, kOp, ": put non-tensor data in a tensordict first");
  const TensorDict snapshot = inherit_lock(with_own_objects(td), td);
  const BufferPlan plan = plan_buffer(snapshot);
  std::vector<Content> contents;
  for_each_stored(snapshot, [&](const Trail& trail, const Value& value) {
    for (const Tensor& part : value.is_tensor() ? leaf::parts_of(value.tensor()) : Tensors())
      contents.emplace_back(kOp, trail, part);
  });
  const auto [meta, own] = MetadataWriter(plan.offsets).node(snapshot, Trail());
  const std::string description =
      with_length(own.dump()) + with_length(kFollowsExtras + meta.dump());
  std::shared_ptr<const Region> region;
  codec().blocking([&] {
    const StagedFile staged(path);
    staged.create([&](File& file) {
      for (size_t at = 0; at < contents.size(); ++at) {
        file.append(std::string(plan.offsets[at] - file.end(), '\0'));
        contents[at].append_to(file);
      }
      file.append(std::string(plan.size - file.end(), '\0') + description);
    });
    region = Region::open(staged.path(), MapMode::Shared, {}, fs::absolute(path));
    staged.commit();
  });
  const Tensor buffer = view_window({region, 0, Window::Kind::Entry}, plan.size, at::kByte);
  return refuse_text_writes(view_buffer(snapshot, buffer, plan.offsets), *region);
}

TensorDict load_consolidated(const fs::path& path) {
  const auto region = Region::open(path, MapMode::Private);
  return reading(path, [&] {
    Bytes bytes = region->bytes();
    const std::string_view text = pop_document(bytes);
    const Json meta = Json::parse(text);
    const Json own = text.starts_with(kFollowsExtras) ? Json::parse(pop_document(bytes)) : Json();
    const MetadataReader reader(region, std::ssize(bytes));
    TensorDict td = reader.node(meta, own);
    const Json& is_locked = meta.at("cls_metadata").get("is_locked");
    if (!is_locked.is_null() && is_locked.flag()) lock_(td);
    td->placement().buffer = reader.buffer();
    return td;
  });
}

}  // namespace tensorgrove::storage
