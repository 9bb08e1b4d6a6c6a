#include "tensorgrove/storage/placement.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/text_backing.h"

namespace tensorgrove::storage {
namespace {

/// The file of the first mapped tensor in those nodes, or an empty path.
fs::path first_tensor_file(c10::ArrayRef<TreePlan::Branch> branches) {
  for (const TreePlan::Branch& branch : branches) {
    if (branch.node->kind() != Node::Kind::Dense) continue;
    const Entries& entries = branch.node->entries();
    for (size_t at = 0; at < entries.size(); ++at) {
      const Tensor& tensor = entries.value(at).tensor();
      if (const Window* window = tensor.defined() ? window_of(tensor) : nullptr)
        return window->region->path();
    }
  }
  return {};
}

/// Whether the existing container `own` can take the contents of `loaded`, and so be kept.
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

void attach_to_folder(c10::ArrayRef<TreePlan::Branch> branches, Folder& folder, MapMode mode,
                      bool allow_pickle) {
  const auto is_text = [](const auto& branch) {
    return branch.node->kind() == Node::Kind::NonTensor;
  };
  const fs::path tensor_file =
      std::ranges::any_of(branches, is_text) ? first_tensor_file(branches) : "";
  const std::string identity =
      tensor_file.empty() ? ""
                          : identity_of(folder.file(tensor_file.lexically_relative(folder.path())));
  for (const auto& [node, prefix] : branches) {
    const fs::path own = (folder.path() / prefix).parent_path();
    if (mode == MapMode::Shared)
      node->placement().folder = std::make_shared<const std::string>(own);
    if (node->kind() != Node::Kind::NonTensor) continue;
    const fs::path above = prefix.empty()
                               ? own.parent_path() / kMeta
                               : folder.file(fs::path(prefix).parent_path().parent_path() / kMeta);
    attach_text(node, {.folder = own,
                       .mode = mode,
                       .allow_pickle = allow_pickle,
                       .read = folder.take_status(prefix + kMeta),
                       .parent = status_of(above),
                       .tensor_file = tensor_file,
                       .tensor_identity = identity});
  }
}

TensorDict take_loaded(const TensorDict& td, const TensorDict& loaded) {
  if (!Value(td).is_nested() || td->kind() != loaded->kind()) {
    if (Value(td).is_nested() || Value(loaded).is_nested())
      fail(ErrorKind::Type,
           "load: the saved data is of another kind than the container to load it into");
    replace_leaves(td, loaded);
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

void replace_leaves(const TensorDict& td, const TensorDict& source) {
  if (td->kind() != source->kind()) return;
  if (td->is_lazy()) {
    const Lazy own(td);
    const Lazy other(source);
    for (size_t at = 0; at < std::min(own.size(), other.size()); ++at)
      replace_leaves(own[at], other[at]);
  } else if (td->kind() == Node::Kind::NonTensor) {
    as_non_tensor(td).set_array(as_non_tensor(source).array());
  } else {
    const Entries entries = source->entries();
    for (size_t at = 0; at < entries.size(); ++at) {
      const Value own = td.get(entries.key(at));
      if (own.is_nested() && entries.value(at).is_nested())
        replace_leaves(own.node(), entries.value(at).node());
      else
        td->put(entries.key(at), entries.value(at));
    }
  }
  Header header = td->header;
  header.device = source->header.device;
  td->set_header(header);
  td->placement().folder = source->placement().folder;
}

fs::path entries_folder(const fs::path& folder) {
  const Folder files(folder, MapMode::Private);
  const bool is_instance = files.has(std::string(kFieldsPrefix) + kMeta) &&
                           class_from(read_meta(files, "").at("_type")) != kDenseType;
  return is_instance ? (folder / kFieldsPrefix).parent_path() : folder;
}

}  // namespace tensorgrove::storage
