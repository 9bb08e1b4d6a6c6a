#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/storage/folder_format.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/ragged.h"

namespace tensorgrove::storage {
namespace {

Json meta_of(const std::string& type) { return Json().add("_type", format_class(type)); }

/// Adds the two members by which tensordict 0.15 recognises its own classes.
Json versioned_meta_of(const std::string& type) {
  return meta_of(type)
      .add("_format_version", kFormatVersion)
      .add("_class", "tensordict:" + type.substr(type.rfind('.') + 1));
}

std::string short_type(const TensorDict& td) {
  if (td->kind() == Node::Kind::NonTensor) {
    if (as_non_tensor(td).is_stack()) return "NonTensorStack";
    return is_metadata(td->header.tag) ? "MetaData" : "NonTensorData";
  }
  if (tensorclass_of(td->header.tag) != nullptr) return td->header.tag.class_name();
  return td->is_lazy() ? "LazyStackedTensorDict" : "TensorDict";
}

class Planner {
 public:
  explicit Planner(PlanOptions options) : options_(std::move(options)) {}

  /// `stated` is the tensorclass of the enclosing lazy stack, which its members need not repeat.
  void node(const TensorDict& td, std::string prefix, const Trail& trail,
            const Object& stated = {}) {
    plan.branches.push_back({.node = td, .prefix = prefix});
    const Object tag = td->header.tag;
    if (td->kind() != Node::Kind::NonTensor && tensorclass_of(tag) != nullptr && !tag.is(stated)) {
      add(prefix + kMeta, Content(meta_of(codec().name_of_class(tag)).dump()), trail);
      prefix += kFieldsPrefix;
    }
    const size_t slot = plan.outputs.size();
    add(prefix + kMeta, {}, trail);
    const Json meta = td->is_lazy()                     ? lazy(td, prefix, trail)
                      : td->kind() == Node::Kind::Dense ? dense(td, prefix, trail)
                                                        : objects(td, prefix, trail);
    plan.outputs[slot].content = Content(meta.dump());
  }

  TreePlan plan;

 private:
  void claim(const std::string& name, const Trail& trail) {
    constexpr size_t kLongestName = 255;
    const std::string last = fs::path(name).filename();
    if (last.size() > kLongestName)
      fail(ErrorKind::Value, options_.op, ": the key ", trail, " is too long for a file name");
    if (!taken_.insert(name).second || is_staging_name(last))
      fail(ErrorKind::Value, options_.op, ": the key ", trail, " needs the file name ", name,
           ", which has another use. Rename the entry.");
  }

  void add(std::string name, Content content, const Trail& trail) {
    claim(name, trail);
    plan.outputs.push_back({.name = std::move(name), .content = std::move(content)});
  }

  Json dense(const TensorDict& td, const std::string& prefix, const Trail& trail) {
    Json meta =
        versioned_meta_of(kDenseType).add("shape", to_json(td.batch_size())).add("device", "cpu");
    if (!td->header.names.empty()) meta.add("_names", names_to_json(td));
    const Entries entries = td->entries();
    for (size_t at = 0; at < entries.size(); ++at) {
      const Trail here(trail, entries.key(at));
      const Value& value = entries.value(at);
      const std::string stem = prefix + file_name(here.key().text(), options_.escapes_keys);
      Json record;
      if (value.is_tensor()) {
        record = tensor(value.tensor(), stem, here);
        plan.leaves.push_back({.parent = td, .key = here.key(), .stem = stem, .record = record});
      } else {
        claim(stem, here);
        node(value.node(), stem + "/", here);
        record.add("type", short_type(value.node()));
      }
      add_record(meta, here.key().text(), std::move(record), at);
    }
    return meta;
  }

  Json tensor(const Tensor& tensor, const std::string& stem, const Trail& trail) {
    check_storable(options_.op, trail, tensor);
    const Tensor sizes = tensor.is_nested() ? row_sizes(tensor) : Tensor();
    Json record;
    record.add("device", "cpu")
        .add("shape", to_json((sizes.defined() ? sizes : tensor).sizes()))
        .add("dtype", to_json(tensor.scalar_type()))
        .add("is_nested", sizes.defined());
    if (leaf::is_unbatched(tensor)) record.add("unbatched", true);
    if (tensor.layout() == at::kJagged) record.add("jagged", describe_jagged(tensor));
    if (sizes.defined() && sizes.numel() > 0)
      add(stem + kSizesSuffix, Content(options_.op, trail, sizes), trail);
    Content content = content_of(options_.op, trail, tensor, options_.copies_values);
    if (content.size() > 0) add(stem + kTensorSuffix, std::move(content), trail);
    return record;
  }

  Json lazy(const TensorDict& td, const std::string& prefix, const Trail& trail) {
    const Lazy lazy(td);
    for (size_t at = 0; at < lazy.size(); ++at)
      node(lazy[at], prefix + std::to_string(at) + "/", trail, td->header.tag);
    Json meta = versioned_meta_of(kLazyType);
    meta.add("stack_dim", lazy.dim())
        .add("stack_dim_name", to_json(lazy.name()))
        .add("_count", lazy.size());
    if (lazy.size() == 0) meta.add("_shape", to_json(td.batch_size()));
    return meta;
  }

  Json objects(const TensorDict& td, const std::string& prefix, const Trail& trail) {
    if (std::optional<Json> staged =
            options_.stage_text ? options_.stage_text(td, prefix) : std::nullopt)
      return *std::move(staged);
    const bool is_stack = as_non_tensor(td).is_stack();
    std::optional<Json> values = values_to_json(td);
    Json notes = notes_on(td, values ? *values : Json());
    if (!values)
      add(prefix + (is_stack ? kStackPickle : kValuePickle), Content(codec().pickle(td)), trail);
    if (is_stack) {
      Json meta = versioned_meta_of(kStackType);
      meta.add("stack_dim", 0).add("device", "cpu").add("_notes", std::move(notes));
      meta.add("data", values ? *std::move(values) : Json(kStackPickle));
      return meta;
    }
    // tensordict reads every member here as a field, so our notes must go in `_metadata`.
    Json meta = meta_of(is_metadata(td->header.tag) ? kMetadataType : kValueType);
    meta.add("_is_non_tensor", true).add("_metadata", Json().add("_notes", std::move(notes)));
    if (values) meta.add("data", *std::move(values));
    return meta;
  }

  PlanOptions options_;
  FileNames taken_;
};

}  // namespace

TreePlan plan_tree(const TensorDict& td, const PlanOptions& options) {
  Planner planner(options);
  planner.node(td, "", Trail());
  return std::move(planner.plan);
}

void write_tree(const TreePlan& plan, const fs::path& folder, size_t threads,
                const std::function<bool(const TreePlan::Output&)>& is_placed) {
  std::vector<const TreePlan::Output*> left;
  for (const TreePlan::Output& output : plan.outputs) {
    if (output.name.ends_with(kMeta)) fs::create_directories((folder / output.name).parent_path());
    if (!is_placed || !is_placed(output)) left.push_back(&output);
  }
  in_parallel(left.size(), threads, [&](size_t at) {
    File file = File::create(folder / left[at]->name);
    left[at]->content.append_to(file);
    if (left[at]->name.ends_with(kMeta)) file.touch();
    file.close();
  });
}

}  // namespace tensorgrove::storage
