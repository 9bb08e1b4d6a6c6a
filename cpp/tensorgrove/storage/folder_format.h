#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/storage/json.h"
#include "tensorgrove/storage/tree.h"

/// A container as a tree of files: see docs/formats.md. A `place` is the relative name of a node's
/// folder, which is empty or ends in "/".
namespace tensorgrove::storage {

inline constexpr const char* kMeta = "meta.json";
inline constexpr const char* kTensorSuffix = ".memmap";
inline constexpr const char* kSizesSuffix = ".shape.memmap";
inline constexpr const char* kFieldsPlace = "_tensordict/";
inline constexpr const char* kValuePickle = "other.pickle";
inline constexpr const char* kStackPickle = "pickle.pkl";

inline constexpr const char* kDenseType = "tensordict._td.TensorDict";
inline constexpr const char* kLazyType = "tensordict._lazy.LazyStackedTensorDict";
inline constexpr const char* kValueType = "tensordict.tensorclass.NonTensorData";
inline constexpr const char* kMetadataType = "tensordict.tensorclass.MetaData";
inline constexpr const char* kStackType = "tensordict.tensorclass.NonTensorStack";
inline constexpr const char* kRowsType = "tensordict._td._SubTensorDict";

/// The name that a key has as a file. Without `escapes` it is the key, which must be a safe one.
std::string file_name(const std::string& key, bool escapes);

/// The same for reading, where older trees have keys unescaped.
std::string stored_name(const Tree& tree, const std::string& place, const std::string& key,
                        bool is_child, bool escapes);

/// The entries that a dense node's metadata lists, in order, each with its record.
std::vector<std::pair<const std::string*, const Json*>> records_in(const Json& meta);
/// Lists one more.
void add_record(Json& meta, const std::string& key, Json record, size_t position);
bool is_ragged(const Json& record);

/// Everything that a save will write, checked before the first byte is.
struct TreePlan {
  struct Piece {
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
    std::string place;
  };

  /// A node's metadata comes before its other files.
  std::vector<Piece> pieces;
  std::vector<Leaf> leaves;
  /// The nodes, parents first.
  std::vector<Branch> branches;
};

struct PlanOptions {
  const char* op = "save";
  /// Otherwise tensors are zeros.
  bool copies_values = true;
  bool escapes_keys = true;
};

TreePlan plan_tree(const TensorDict& td, const PlanOptions& options);
/// Writes the pieces into `folder`, but for those that `is_placed` sees to. Touches no host object.
void write_tree(const TreePlan& plan, const fs::path& folder, size_t threads = 0,
                const std::function<bool(const TreePlan::Piece&)>& is_placed = {});

struct ReadOptions {
  bool allow_pickle = false;
  bool escapes_keys = true;
};

/// The container at `place`, and its nodes.
std::vector<TreePlan::Branch> read_tree(Tree& tree, const std::string& place,
                                        const ReadOptions& options);
/// The tensor that `record` describes, in the files whose names start with `stem`.
Tensor read_tensor(Tree& tree, const std::string& stem, const Json& record, ShapeRef batch);
Json read_meta(const Tree& tree, const std::string& place);
/// The place of the node at `path`. Throws if there is none.
std::string find_place(const Tree& tree, const Path& path, bool escapes_keys);

/// The files and folders that belong to the container in `tree`, as far as its metadata can be
/// read. A tensor's file comes with its record.
using Listing = std::map<std::string, Json>;
Listing list_tree(const Tree& tree, bool* is_damaged = nullptr);
FileNames names_in(const Listing& listing);

/// The outermost folder whose save has `folder` as a part, or else `folder`, which must be
/// resolved.
fs::path outermost_save(const fs::path& folder);

}  // namespace tensorgrove::storage
