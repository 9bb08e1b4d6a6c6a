#include "tensorgrove/storage/placement.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"
#include "tensorgrove/storage/records.h"

namespace tensorgrove::storage {
namespace {

/// Repeats each write to a non-tensor leaf on its files. Those are read again first, under the
/// savers' lock, so that processes which write different rows keep each other's.
class WriteThrough {
 public:
  WriteThrough(const NonTensorNode& leaf, fs::path root, fs::path folder, bool allow_pickle)
      : sizes_(pinned(leaf.header.batch)),
        is_metadata_(is_metadata(leaf.header.tag)),
        root_(std::move(root)),
        folder_(std::move(folder)),
        parent_(status_of(current_version(root_) / folder_.lexically_relative(root_).parent_path() /
                          kMeta)),
        allow_pickle_(allow_pickle) {}

  void operator()(c10::IntArrayRef positions, c10::ArrayRef<Object> items) {
    std::optional<StagedFolder> staged;
    language().blocking([&] {
      settle(root_);
      if (status_of(folder_.parent_path() / kMeta) != parent_)
        fail(ErrorKind::Runtime, "cannot write to ", folder_.native(),
             ": its container was saved again, moved or removed. Load it again.");
      staged.emplace(folder_);
    });
    Folder files(folder_, MapMode::Private);
    const ObjectArray array = stored(files);
    if (positions.empty()) {
      array.fill(items.front());
    } else {
      if (holds(array, positions, items)) return;
      array.write(positions, items);
    }
    const TreePlan plan = plan_tree(
        non_tensor(array, {.tag = is_metadata_ ? language().metadata_class() : Object()}), {});
    language().blocking([&] {
      write_tree(plan, staged->path());
      staged->commit(names_in(list_tree(files)), Durability::Cached);
    });
    allow_pickle_ = allow_pickle_ || plan.pieces.size() > 1;  // it may read what it wrote
  }

 private:
  ObjectArray stored(Folder& files) const {
    const TensorDict td = read_tree(files, "", {.allow_pickle = allow_pickle_}).front().node;
    const NonTensorNode& leaf = as_non_tensor(td);
    if (!leaf.is_stack()) return {leaf.front(), sizes_};
    if (pinned(td.batch_size()) != sizes_) fail_damaged(folder_, "its shape has changed");
    return {leaf.array().items(), sizes_};
  }

  static bool holds(const ObjectArray& array, c10::IntArrayRef positions,
                    c10::ArrayRef<Object> items) {
    const std::vector<Object> old = array.read(positions);
    for (size_t at = 0; at < old.size(); ++at) {
      const Object& item = items[items.size() == 1 ? 0 : at];
      // Other objects can be equal and yet differ, as [1] and [True] do.
      if (item.type_name() != "str" || !item.equals(old[at])) return false;
    }
    return true;
  }

  c10::DimVector sizes_;
  bool is_metadata_;
  fs::path root_;
  fs::path folder_;
  /// Of the metadata above, which every save of the container replaces.
  std::optional<FileStatus> parent_;
  bool allow_pickle_;
};

void tie_leaf(const TensorDict& td, const fs::path& root, const fs::path& folder,
              bool allow_pickle) {
  NonTensorNode& leaf = as_non_tensor(td);
  if (!leaf.array().spans_its_cells()) leaf.set_array(leaf.array().with_own_cells());
  leaf.array().observe(WriteThrough(leaf, root, folder, allow_pickle));
}

/// Whether `loaded` can go into the container `own` that stands in its place.
bool can_adopt(const Value& own, const Value& loaded) {
  return own.is_nested() && loaded.is_nested() && own.node()->kind() == loaded.node()->kind() &&
         tensorclass_of(own.node()->header.tag) == tensorclass_of(loaded.node()->header.tag);
}

void adopt(const TensorDict& td, const TensorDict& loaded) {
  const auto kept = [](const Value& own, const Value& value) {
    if (!can_adopt(own, value)) return value;
    adopt(own.node(), value.node());
    return own;
  };
  if (td->is_lazy()) {
    const Lazy own(td);
    Members members = *loaded->members();
    for (size_t at = 0; at < std::min(own.size(), members.list.size()); ++at)
      members.list[at] = kept(own[at], members.list[at]).node();
    td->set_members(std::move(members));
  } else {
    Entries entries = loaded->entries();
    for (size_t at = 0; at < entries.size(); ++at)
      entries.value(at) = kept(td.get(entries.key(at)), entries.value(at));
    td->replace(std::move(entries));
  }
  td->set_header(loaded->header);
  td->placement().folder = loaded->placement().folder;
}

}  // namespace

bool is_memmap(const TensorDict& td) {
  if (td->placement().is_mapped) return true;
  if (!td->is_lazy()) return false;
  const Lazy lazy(td);
  return lazy.size() > 0 && std::ranges::all_of(lazy.members(), is_memmap);
}

fs::path folder_of(const TensorDict& td) {
  const auto folder = td->placement().folder;
  return folder ? fs::path(*folder) : fs::path();
}

void tie_to_folder(c10::ArrayRef<TreePlan::Branch> branches, const fs::path& root,
                   bool allow_pickle) {
  for (const auto& [node, place] : branches) {
    const fs::path folder = (root / place).parent_path();
    node->placement().folder = std::make_shared<const std::string>(folder);
    if (node->kind() == Node::Kind::NonTensor) tie_leaf(node, root, folder, allow_pickle);
  }
}

void tie_again(const TensorDict& td, const fs::path& folder) {
  td->placement().folder = std::make_shared<const std::string>(folder);
  if (td->kind() == Node::Kind::NonTensor)
    tie_leaf(td, folder.parent_path(), folder, !values_to_json(td));
}

TensorDict take_loaded(const TensorDict& td, const TensorDict& loaded) {
  if (!Value(td).is_nested() || td->kind() != loaded->kind()) {
    if (Value(td).is_nested() || Value(loaded).is_nested())
      fail(ErrorKind::Type,
           "load: the saved data is of another kind than the container to load it into");
    graft(td, loaded);
    td->set_header(loaded->header);
    return td;
  }
  if (const Schema* schema = tensorclass_of(td->header.tag)) {
    for (const Key& key : keys_of(loaded)) {
      if (!schema->has(key))
        fail(ErrorKind::Key, "load: ", td->header.tag.class_name(), " has no field ", Path(key));
    }
  }
  const bool was_mapped = is_memmap(td);
  if (!was_mapped && std::ranges::any_of(nodes_of(td), [](const TensorDict& node) {
        return Value(node).is_nested() && node->locked();
      }))
    fail(ErrorKind::Runtime, "load: cannot load into a locked tensordict. Call unlock_() first.");
  adopt(td, loaded);
  if (!was_mapped) return td;
  if (!folder_of(td).empty()) return lock_as_mapped(td);
  return can_unlock(td) ? unlock_(td) : td;
}

void graft(const TensorDict& td, const TensorDict& twin) {
  if (td->kind() != twin->kind()) return;
  if (td->is_lazy()) {
    const Lazy own(td);
    const Lazy other(twin);
    for (size_t at = 0; at < std::min(own.size(), other.size()); ++at) graft(own[at], other[at]);
  } else if (td->kind() == Node::Kind::NonTensor) {
    as_non_tensor(td).set_array(as_non_tensor(twin).array());
  } else {
    const Entries entries = twin->entries();
    for (size_t at = 0; at < entries.size(); ++at) {
      const Value own = td.get(entries.key(at));
      if (own.is_nested() && entries.value(at).is_nested())
        graft(own.node(), entries.value(at).node());
      else
        td->put(entries.key(at), entries.value(at));
    }
  }
  Header header = td->header;
  header.device = twin->header.device;
  td->set_header(header);
  td->placement().folder = twin->placement().folder;
}

fs::path entries_folder(const fs::path& folder) {
  const Folder files(folder, MapMode::Private);
  const bool is_instance = files.has(std::string(kFieldsPlace) + kMeta) &&
                           class_from(read_meta(files, "").at("_type")) != kDenseType;
  return is_instance ? (folder / kFieldsPlace).parent_path() : folder;
}

}  // namespace tensorgrove::storage
