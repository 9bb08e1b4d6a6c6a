#pragma once

#include "tensorgrove/storage/json.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/tree.h"

/// A container as a tree of files: see docs/formats.md. A `prefix` is the relative path of a node's
/// folder, which is empty or ends in "/". A `record` is the JSON that describes one entry.
namespace tensorgrove::storage {

inline constexpr const char* kMeta = "meta.json";
inline constexpr const char* kTensorSuffix = ".memmap";
inline constexpr const char* kSizesSuffix = ".shape.memmap";
inline constexpr const char* kFieldsPrefix = "_tensordict/";
inline constexpr const char* kValuePickle = "other.pickle";
inline constexpr const char* kStackPickle = "pickle.pkl";

inline constexpr const char* kDenseType = "tensordict._td.TensorDict";
inline constexpr const char* kLazyType = "tensordict._lazy.LazyStackedTensorDict";
inline constexpr const char* kValueType = "tensordict.tensorclass.NonTensorData";
inline constexpr const char* kMetadataType = "tensordict.tensorclass.MetaData";
inline constexpr const char* kStackType = "tensordict.tensorclass.NonTensorStack";
inline constexpr const char* kRowsType = "tensordict._td._SubTensorDict";

/// The file name for `key`. Without `escapes` it is the key itself, and an unsafe key throws.
std::string file_name(const std::string& key, bool escapes);

/// `file_name` for reading: it falls back to the unescaped key, which older saves used.
std::string stored_name(const Tree& tree, const std::string& prefix, const std::string& key,
                        bool is_child, bool escapes);

/// The entries that a dense node's metadata lists, in order, each with its record.
std::vector<std::pair<const std::string*, const Json*>> records_in(const Json& meta);
/// Adds an entry's record to a dense node's metadata.
void add_record(Json& meta, const std::string& key, Json record, size_t position);
bool is_ragged(const Json& record);
/// The size of the dense tensor that `record` describes. -1 if it is null or of a nested tensor.
int64_t stated_bytes(const Json& record);

/// Everything that a save will write. It is made, and so checked, before any file is touched.
struct TreePlan {
  struct Output {
    std::string name;
    Content content;
  };
  /// A tensor, and where it is in the container and in the tree.
  struct Leaf {
    TensorDict parent;
    Key key;
    std::string stem;
    Json record;
  };
  struct Branch {
    TensorDict node;
    std::string prefix;
  };

  /// A node's metadata comes before its other files.
  std::vector<Output> outputs;
  std::vector<Leaf> leaves;
  /// The nodes, parents first.
  std::vector<Branch> branches;
};

struct PlanOptions {
  const char* op = "save";
  /// If false, tensors are written as zeros.
  bool copies_values = true;
  bool escapes_keys = true;
  /// If it gives metadata for some non-tensor data, it has staged that entry's other files itself.
  std::function<std::optional<Json>(const TensorDict& leaf, const std::string& prefix)> stage_text;
};

TreePlan plan_tree(const TensorDict& td, const PlanOptions& options);
/// Writes the plan's files into `folder`, except those that `is_placed` handles. Needs no GIL.
void write_tree(const TreePlan& plan, const fs::path& folder, size_t threads = 0,
                const std::function<bool(const TreePlan::Output&)>& is_placed = {});

/// Gives what to load in place of the non-tensor data at a prefix, or an undefined handle.
using TextStandIn = std::function<TensorDict(const std::string& prefix)>;
/// Loads the container at `prefix`. Returns its nodes, the root first.
std::vector<TreePlan::Branch> read_tree(Tree& tree, const std::string& prefix,
                                        const LoadOptions& options,
                                        const TextStandIn& stand_in = {});
/// The bytes of a pickle. Throws unless `allow_pickle`.
std::string read_pickle(const Tree& tree, const std::string& name, bool allow_pickle);
/// The tensor that `record` describes, in the files whose names start with `stem`.
Tensor read_tensor(Tree& tree, const std::string& stem, const Json& record, ShapeRef batch);
Json read_meta(const Tree& tree, const std::string& prefix);
/// The prefix of the node at `path`. Throws if there is none.
std::string find_prefix(const Tree& tree, const Path& path, bool escapes_keys);

/// The files and folders that belong to the container in `tree`, as far as its metadata can be
/// read. A tensor's file comes with its record.
using Listing = std::map<std::string, Json>;
Listing list_tree(const Tree& tree, bool* is_damaged = nullptr);
FileNames names_in(const Listing& listing);

/// The outermost save in which the resolved `folder` is a nested container, or else `folder`.
fs::path outermost_save(const fs::path& folder);

}  // namespace tensorgrove::storage
