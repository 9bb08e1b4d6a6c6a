#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/storage/folder_format.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/ragged.h"
#include "tensorgrove/storage/text_parts.h"

namespace tensorgrove::storage {
namespace {

Tensor read_flat(Tree& tree, const std::string& name, c10::IntArrayRef sizes,
                 at::ScalarType dtype) {
  return byte_count(sizes, dtype) == 0 ? leaf::allocate(sizes, dtype)
                                       : tree.tensor(name, sizes, dtype);
}

int64_t signed_from(const Json& value) {
  const auto* number = value.find<Json::Number>();
  const bool is_negative = number != nullptr && number->text.starts_with('-');
  const int64_t size = (is_negative ? Json(Json::Number{number->text.substr(1)}) : value).count();
  return std::min<int64_t>(size, INT64_MAX / 4) * (is_negative ? -1 : 1);
}

/// Parses the index that tensordict saves with a `_SubTensorDict`: integers and slices.
void read_index(const Json& value, Index& where) {
  if (value.find<Json::Number>() != nullptr) return where.push_back(SymInt(signed_from(value)));
  const Json::Array& tagged = value.items();
  if (tagged.size() == 2 && tagged[0].text() == "tuple") {
    for (const Json& item : tagged[1].items()) read_index(item, where);
    return;
  }
  if (tagged.size() != 2 || tagged[0].text() != "slice")
    fail(ErrorKind::Value,
         "only integers and slices can index a saved view. Load its _source folder.");
  const auto bound = [&](const char* name) -> std::optional<SymInt> {
    const Json& given = tagged[1].get(name);
    return given.is_null() ? std::optional<SymInt>() : SymInt(signed_from(given));
  };
  where.push_back(Slice{bound("start"), bound("stop"), bound("step").value_or(1).expect_int()});
}

class Reader {
 public:
  Reader(Tree& tree, LoadOptions options, const TextStandIn& stand_in)
      : tree_(tree), options_(std::move(options)), stand_in_(stand_in) {}

  TensorDict node(const std::string& prefix, ShapeRef parent_batch, size_t depth) {
    const size_t slot = branches.size();
    branches.push_back({.prefix = prefix});
    if (const TensorDict given = stand_in_ ? stand_in_(prefix) : TensorDict(); given.defined())
      return branches[slot].node = given;
    const Json meta = read_meta(tree_, prefix);
    const TensorDict td = reading(tree_.path() / prefix / kMeta, [&] {
      if (depth > 3 * kMaxDepth) fail(ErrorKind::Value, "containers nest too deep");
      if (!visited_.insert(prefix).second) fail(ErrorKind::Value, "two entries name this folder");
      return by_type(meta, prefix, parent_batch, depth + 1);
    });
    return branches[slot].node = td;
  }

  std::vector<TreePlan::Branch> branches;

 private:
  TensorDict by_type(const Json& meta, const std::string& prefix, ShapeRef parent_batch,
                     size_t depth) {
    const std::string type = class_from(meta.at("_type"));
    const bool is_in_parts = type == kStackType && TextParts::are_in(meta);
    if (meta.get("_format_version").find<Json::Number>() != nullptr)
      check_version(meta.at("_format_version"), is_in_parts ? kPartsVersion : kFormatVersion);
    if (is_in_parts) return TextParts(meta, prefix).read(tree_, options_.allow_pickle);
    if (type == kDenseType) return dense(meta, prefix, depth);
    if (type == kValueType || type == kMetadataType) return value(meta, prefix, parent_batch, type);
    if (type == kStackType && !meta.get("data").is_null()) return stack(meta, prefix);
    if (type == kLazyType || type == kStackType) return lazy(meta, prefix, depth);
    if (type != kRowsType) return instance(meta, prefix, type, depth);
    Index where;
    read_index(meta.at("index"), where);
    return index(node(prefix + "_source/", {}, depth), where);
  }

  TensorDict dense(const Json& meta, const std::string& prefix, size_t depth) {
    const Json& shape = meta.get("shape");
    const Json& device = meta.get("device");
    Header header{.batch = shape.is_null() ? Shape() : to_shape(sizes_from(shape))};
    if (meta.get("_names").find<Json::Array>() != nullptr)
      header.names = names_from(meta.at("_names"), header.batch.size());
    if (!device.is_null() && device.text() != "None") header.device = at::kCPU;
    const TensorDict td = make_node(std::move(header));
    for (const auto& listed : records_in(meta)) {
      const std::string& key = *listed.first;
      const Json& record = *listed.second;
      reading_entry(key, [&] {
        const bool is_child = !record.get("type").is_null();
        const std::string stem =
            prefix + stored_name(tree_, prefix, key, is_child, options_.escapes_keys);
        if (!is_child)
          return put_loaded(td, key, read_tensor(tree_, stem, record, td.batch_size()));
        const size_t slot = branches.size();
        put_loaded(td, key, node(stem + "/", td.batch_size(), depth));
        branches[slot].node = td.child(key);  // which is another node if it had to be fitted
      });
    }
    return td;
  }

  TensorDict lazy(const Json& meta, const std::string& prefix, size_t depth) {
    // tensordict states `num_members` if an earlier, longer save has left folders behind.
    const Json& count = meta.get(meta.get("_count").is_null() ? "num_members" : "_count");
    std::vector<TensorDict> members;
    while (true) {
      const std::string member = prefix + std::to_string(members.size()) + "/";
      if (count.is_null() ? !tree_.has(member + kMeta) : count.count() == std::ssize(members))
        break;
      members.push_back(node(member, {}, depth));
    }
    return loaded_stack(std::move(members), meta.at("stack_dim"), meta.get("stack_dim_name"),
                        meta.get("_shape"));
  }

  std::string pickle(const std::string& name) const {
    return read_pickle(tree_, name, options_.allow_pickle);
  }

  TensorDict value(const Json& meta, const std::string& prefix, ShapeRef batch,
                   const std::string& type) const {
    const Json& extra = meta.get("_metadata");
    Json notes = extra.find<Json::Members>() != nullptr ? extra.get("_notes") : Json();
    if (type == kMetadataType) notes.put("metadata", true);
    if (std::ranges::count(meta.members(), "data", &Json::Member::first) > 0)
      return one_value(object_from(meta.at("data"), notes), notes, batch);
    for (auto& [name, object] : codec().unpickle_fields(pickle(prefix + kValuePickle))) {
      if (name == "data") return one_value(std::move(object), notes, batch);
    }
    fail_damaged(tree_.path() / prefix / kValuePickle, "it holds no data");
  }

  TensorDict stack(const Json& meta, const std::string& prefix) const {
    const Json& notes = meta.get("_notes");
    const Json& data = meta.at("data");
    const bool is_pickled = data.find<std::string>() != nullptr;
    return stacked_values(
        is_pickled ? codec().unpickle(pickle(prefix + kStackPickle)) : object_from(data, notes),
        notes);
  }

  /// Reads a tensorclass. Older tensordict releases stored some fields outside `_tensordict/`.
  TensorDict instance(const Json& meta, const std::string& prefix, const std::string& type,
                      size_t depth) {
    if (!tree_.has(prefix + kFieldsPrefix + kMeta))
      fail(ErrorKind::Value, "it names the class ", type, ", but ", prefix, kFieldsPrefix, kMeta,
           " is missing");
    const size_t slot = branches.size();
    const TensorDict td = node(prefix + kFieldsPrefix, {}, depth);
    if (!Value(td).is_nested()) fail(ErrorKind::Value, "the fields of ", type, " are no container");
    ObjectCodec::Fields fields;
    if (tree_.has(prefix + kValuePickle))
      fields = codec().unpickle_fields(pickle(prefix + kValuePickle));
    for (const auto& [name, member] : meta.members()) {
      if (name != "_type" && name != "_class" && name != "_format_version")
        fields.emplace_back(name, codec().from_json(member));
    }
    for (auto& [name, object] : fields) {
      if (object && !td.contains(name)) set(td, name, non_tensor(std::move(object)));
    }
    branches[slot].node = {};  // the instance, one folder up, shares this placement
    return as_instance(td, type);
  }

  Tree& tree_;
  LoadOptions options_;
  const TextStandIn& stand_in_;
  FileNames visited_;
};

}  // namespace

std::string read_pickle(const Tree& tree, const std::string& name, bool allow_pickle) {
  if (!allow_pickle)
    fail_damaged(
        tree.path() / name,
        "it is a pickle, which can run any code. If you trust it, pass allow_pickle=True.");
  return tree.read(name, INT64_MAX);
}

Tensor read_tensor(Tree& tree, const std::string& stem, const Json& record, ShapeRef batch) {
  const c10::DimVector shape = sizes_from(record.at("shape"));
  const at::ScalarType dtype = dtype_from(record.at("dtype"));
  if (!is_ragged(record)) {
    const Tensor tensor = read_flat(tree, stem + kTensorSuffix, shape, dtype);
    return record.get("unbatched").is_null() ? tensor : codec().unbatched(tensor, batch);
  }
  const Tensor sizes = read_flat(tree, stem + kSizesSuffix, shape, at::kLong).clone();
  const Tensor flat = read_flat(tree, stem + kTensorSuffix, count_elements(sizes), dtype);
  const Json& jagged = record.get("jagged");
  return jagged.is_null() || !leaf::has_jagged_layout() ? view_rows(flat, sizes)
                                                        : jagged_rows(flat, sizes, jagged);
}

std::vector<TreePlan::Branch> read_tree(Tree& tree, const std::string& prefix,
                                        const LoadOptions& options, const TextStandIn& stand_in) {
  Reader reader(tree, options, stand_in);
  reader.node(prefix, {}, 0);
  std::erase_if(reader.branches,
                [](const TreePlan::Branch& branch) { return !branch.node.defined(); });
  return std::move(reader.branches);
}

}  // namespace tensorgrove::storage
