#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/storage/memmap.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/records.h"

namespace tensorgrove::storage {
namespace {

void replace_file(const fs::path& path, const Content& content) {
  if (fs::is_symlink(path)) fs::remove(path);  // it may lead out of the folder
  StagedFile(path).write([&](File& file) { content.append_to(file); }, Durability::Cached);
}

/// Writes the one entry of `holder` into `folder`, whose metadata lists it last of all.
void add_entry(const TensorDict& holder, const fs::path& folder, const PlanOptions& options) {
  const TreePlan plan = plan_tree(holder, options);
  language().blocking([&] {
    const StagedFile staged(folder / kMeta);
    const Folder files(folder, MapMode::Private);
    Json meta = read_meta(files, "");
    std::string text;
    plan.pieces.front().content.stream([&](Bytes bytes) { text += bytes; });
    const Json added = Json::parse(text);
    const auto [key, record] = records_in(added).front();
    const auto listed = records_in(meta);
    if (std::ranges::any_of(listed,
                            [key = key](const auto& other) { return *other.first == *key; }))
      fail(ErrorKind::Runtime, "make_memmap: ", folder.native(), " has an entry ", Path(*key),
           " already");
    for (const auto& [name, content] : c10::ArrayRef(plan.pieces).slice(1)) {
      if (files.has(name) && list_tree(files).contains(name))
        fail(ErrorKind::Runtime, "make_memmap: another entry uses ", (folder / name).native());
      const Region* source = content.file();
      if (source != nullptr && source->is_current() &&
          resolved(source->path()) == resolved(folder / name))
        continue;
      fs::create_directories((folder / name).parent_path());
      replace_file(folder / name, content);
    }
    add_record(meta, *key, *record, listed.size());
    staged.write([&](File& file) { file.append(meta.dump()); });
  });
  Folder files(folder, MapMode::Shared);
  const TreePlan::Leaf& leaf = plan.leaves.front();
  leaf.parent->put(leaf.key, read_tensor(files, leaf.stem, leaf.record, leaf.parent.batch_size()));
  tie_to_folder(plan.branches, folder, false);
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
    settle(folder);
    const fs::path entries = entries_folder(folder);
    add_entry(holder, entries,
              {.op = "make_memmap", .copies_values = copies_values, .escapes_keys = escapes_keys});
    for (const auto& [path, value] : items(parent)) {
      if (value.is_non_tensor() && !folder_of(value.node()).empty())
        tie_again(value.node(), folder_of(value.node()));
    }
  }
  const Value added = auto_device_(holder).at(rest.front());
  if (added.is_node()) lock_as_mapped(added.node());
  parent->put(rest.front(), added);
  return td.tensor(key);
}

}  // namespace tensorgrove::storage
