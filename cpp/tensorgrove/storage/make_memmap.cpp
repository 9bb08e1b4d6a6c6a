#include <set>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/storage/folder_edit.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/text_backing.h"

namespace tensorgrove::storage {
namespace {

bool is_at(const Content& content, const fs::path& path) {
  const Region* source = content.file();
  return source != nullptr && source->is_current() && !fs::is_symlink(path) &&
         resolved(source->path()) == path;
}

/// The metadata of `edit`'s folder, with the record of the one entry in `plan` added.
Json with_entry(const FolderEdit& edit, const TreePlan& plan) {
  Json meta = read_meta(Folder(edit.target(), MapMode::Private), "");
  std::string text;
  plan.outputs.front().content.stream([&](Bytes bytes) { text += bytes; });
  const Json added = Json::parse(text);
  if (!meta.get("shape").is_null() && meta.at("shape").dump() != added.at("shape").dump())
    fail(ErrorKind::Runtime, "make_memmap: the data in ", edit.target().native(),
         " has another batch size by now. Load it again.");
  const auto [key, record] = records_in(added).front();
  const auto listed = records_in(meta);
  if (std::ranges::any_of(listed, [key = key](const auto& other) { return *other.first == *key; }))
    fail(ErrorKind::Runtime, "make_memmap: ", edit.target().native(), " has an entry ", Path(*key),
         " already");
  add_record(meta, *key, *record, listed.size());
  return meta;
}

/// Moves the files `names`, and last the metadata that lists them. On failure it removes them.
void move_into_place(const std::set<fs::path>& names, const fs::path& staged,
                     const fs::path& target) {
  std::error_code ignored;
  try {
    for (const fs::path& name : names) {
      sync(staged / name);
      fs::create_directories((target / name).parent_path());
      fs::rename(staged / name, target / name);
      sync((target / name).parent_path());
    }
    sync(staged / kMeta);
    fs::permissions(staged / kMeta, fs::status(target / kMeta).permissions());
    fs::rename(staged / kMeta, target / kMeta);
  } catch (const fs::filesystem_error&) {
    for (const fs::path& name : names) fs::remove(target / name, ignored);
    throw;
  }
}

/// Adds the one entry of `holder` to the save in `folder`.
void add_entry(const TensorDict& holder, const fs::path& folder, const PlanOptions& options) {
  TreePlan plan = plan_tree(holder, options);
  FolderEdit edit(folder);
  edit.require_lock("make_memmap");
  const fs::path& staged = edit.staged().path();
  plan.outputs.front().content = Content(with_entry(edit, plan).dump());
  const auto is_placed = [&](const TreePlan::Output& output) {
    return is_at(output.content, edit.target() / output.name);
  };
  std::set<fs::path> names;
  bool is_mapped_there = false;
  for (const TreePlan::Output& output : c10::ArrayRef(plan.outputs).slice(1)) {
    const fs::path place = edit.target() / output.name;
    if (edit.listing().contains(output.name) ||
        (fs::exists(fs::symlink_status(place)) && !is_placed(output)))
      fail(ErrorKind::Runtime, "make_memmap: ", place.native(),
           " is in the way. Move it, or choose another key.");
    if (is_placed(output))
      is_mapped_there = true;
    else
      names.insert(output.name);
  }
  codec().blocking([&] { write_tree(plan, staged, 0, is_placed); });
  Folder files(folder, MapMode::Shared, is_mapped_there ? fs::path() : staged);
  const TreePlan::Leaf& leaf = plan.leaves.front();
  leaf.parent->put(leaf.key, read_tensor(files, leaf.stem, leaf.record, leaf.parent.batch_size()));
  codec().blocking([&] { move_into_place(names, staged, edit.target()); });
  Folder placed(folder, MapMode::Shared);
  attach_to_folder(plan.branches, placed, MapMode::Shared, false);
}

}  // namespace

Tensor make_memmap(const TensorDict& td, const Path& key, const Tensor& tensor, bool copies_values,
                   bool escapes_keys) {
  if (!is_memmap(td))
    fail(ErrorKind::Runtime,
         "make_memmap: the tensordict is not memory-mapped. Call memmap_() first.");
  if (key.empty() || td.contains(key))
    fail(ErrorKind::Runtime, "make_memmap: there is an entry ", key, " already");
  TensorDict parent = td;
  PathRef rest = key;
  for (; parent.contains(rest.front()); rest = rest.slice(1))
    parent = parent.child(rest.front(), "make_memmap");
  if (parent->kind() != Node::Kind::Dense)
    fail(ErrorKind::Runtime, "make_memmap: ", key,
         " must go into each member of a lazy stack by itself");

  Header header = parent->header;
  header.device.reset();
  const TensorDict holder = make_node(std::move(header));
  set(holder, Path(rest), tensor);
  holder->header.tag = {};
  if (const fs::path folder = folder_of(parent); folder.empty()) {
    set(holder, Path(rest), map_copy(tensor, {}, copies_values));
  } else {
    // Non-tensor entries would take the new metadata for another save, so they are attached again.
    std::vector<std::pair<TensorDict, TextLink>> links;
    for (const auto& [path, value] : items(parent)) {
      if (!value.is_non_tensor() || folder_of(value.node()).empty()) continue;
      if (std::optional<TextLink> link = link_of(value.node()))
        links.emplace_back(value.node(), *link);
    }
    add_entry(holder, entries_folder(folder),
              {.op = "make_memmap", .copies_values = copies_values, .escapes_keys = escapes_keys});
    for (const auto& [value, link] : links) follow_link(value, link);
  }
  const Value added = auto_device_(holder).at(rest.front());
  if (added.is_node()) lock_as_mapped(added.node());
  parent->put(rest.front(), added);
  return td.tensor(key);
}

}  // namespace tensorgrove::storage
