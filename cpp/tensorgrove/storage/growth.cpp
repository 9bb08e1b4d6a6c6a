// Adding entries and rows to a container that is in a folder.

#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/route.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/lazy.h"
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

/// Checks rows against a stored container, and makes the container that has both.
class Appender {
 public:
  TensorDict grown(const TensorDict& stored, const TensorDict& rows, const Trail& trail) {
    if (stored->is_lazy())
      fail(ErrorKind::Type, "append_memmap: a lazy stack cannot grow: ", trail);
    if (stored->kind() != rows->kind() ||
        (Value(stored).is_nested() && class_name(stored) != class_name(rows)))
      fail(ErrorKind::Type, "append_memmap: the rows differ in kind or class at ", trail);
    Header header = stored->header;
    header.batch = joined(stored.batch_size(), rows.batch_size(), trail);
    if (stored->kind() == Node::Kind::NonTensor)
      return grown_objects(stored, rows, std::move(header));
    const TensorDict result = make_node(std::move(header), Entries(stored->entries()));
    for (const Key& key : keys_of(rows)) {
      if (!stored.contains(key))
        fail(ErrorKind::Key, "append_memmap: entry ", trail.path() / key, " is not stored");
    }
    for (const Key& key : keys_of(stored)) {
      const Trail here(trail, key);
      const Value old = stored.at(key);
      const Value added = rows.get(key);
      if (!added.defined()) fail(ErrorKind::Key, "append_memmap: the rows have no entry ", here);
      if (old.is_tensor() != added.is_tensor())
        fail(ErrorKind::Type, "append_memmap: entry ", here, " is stored as ", old.description());
      if (old.is_node())
        result->put(key, grown(old.node(), added.node(), here));
      else
        plan_tensor(result, old.tensor(), added.tensor(), here);
    }
    return result;
  }

  /// Bytes past the end of a tensor mean nothing until the metadata says so.
  void write() const {
    language().blocking([&] {
      for (const Extension& extension : extensions_) {
        const File file = File::open(extension.path, File::Access::Write);
        int64_t end = extension.offset;
        extension.content.stream([&](Bytes bytes) {
          file.write_at(std::exchange(end, end + std::ssize(bytes)), bytes);
        });
      }
    });
    for (const Extension& extension : extensions_)
      extension.parent->put(extension.key, map_file(extension.path, extension.sizes,
                                                    extension.dtype, MapMode::Shared));
  }

 private:
  struct Extension {
    TensorDict parent;
    Key key;
    fs::path path;
    int64_t offset;
    Content content;
    c10::DimVector sizes;
    at::ScalarType dtype;
  };

  static std::string class_name(const TensorDict& td) {
    return tensorclass_of(td->header.tag) != nullptr ? language().name_of_class(td->header.tag)
                                                     : "";
  }

  static Shape joined(ShapeRef old, ShapeRef added, const Trail& trail) {
    if (old.empty() || added.empty() || !same_shape(old.slice(1), added.slice(1)))
      fail(ErrorKind::Value, "append_memmap: rows of shape ", added,
           " cannot follow those of shape ", old, " at ", trail);
    return concat(old[0] + added[0], old.slice(1));
  }

  static TensorDict grown_objects(const TensorDict& stored, const TensorDict& rows, Header header) {
    const NonTensorNode& old = as_non_tensor(stored);
    const NonTensorNode& added = as_non_tensor(rows);
    const std::vector<Object> items =
        added.is_stack() ? added.array().items() : std::vector{added.front()};
    const auto is_same = [&](const Object& item) { return item.equals(old.front()); };
    if (!old.is_stack() && std::ranges::all_of(items, is_same))
      return non_tensor(old.front(), std::move(header));
    std::vector<Object> all = old.array().items();
    std::ranges::move(added.array().items(), std::back_inserter(all));
    const c10::DimVector sizes = pinned(header.batch);
    return non_tensor(ObjectArray(std::move(all), sizes), std::move(header));
  }

  void plan_tensor(const TensorDict& parent, const Tensor& old, const Tensor& added,
                   const Trail& trail) {
    if (old.is_nested() || added.is_nested())
      fail(ErrorKind::Type, "append_memmap: a nested tensor cannot grow: ", trail);
    if (leaf::is_unbatched(old) || leaf::is_unbatched(added)) {
      if (leaf::is_unbatched(old) && leaf::is_unbatched(added) && old.equal(added.cpu())) return;
      fail(ErrorKind::Value, "append_memmap: the unbatched entry ", trail, " differs");
    }
    if (old.dtype() != added.dtype())
      fail(ErrorKind::Type, "append_memmap: entry ", trail, " is stored as ",
           dtype_name(old.scalar_type()), ", not ", dtype_name(added.scalar_type()));
    const Shape shape = joined(old.sym_sizes(), added.sym_sizes(), trail);
    Content content("append_memmap", trail, added);
    if (old.numel() == 0) {
      parent->put(trail.key(), added.numel() > 0 ? added : old.reshape_symint(shape));
      return;
    }
    if (fs::is_symlink(window_of(old)->region->path()))
      fail(ErrorKind::Runtime, "append_memmap: the file of entry ", trail, " is a link to another");
    extensions_.push_back({parent, trail.key(), window_of(old)->region->path(),
                           static_cast<int64_t>(old.nbytes()), std::move(content), pinned(shape),
                           old.scalar_type()});
  }

  std::vector<Extension> extensions_;
};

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

void append_memmap(const fs::path& path, const TensorDict& rows, bool allow_pickle) {
  if (fs::is_regular_file(path))
    fail(ErrorKind::Value, "append_memmap: ", path.native(),
         " is no folder, and an archive cannot grow");
  language().blocking([&] { settle(path); });
  const TensorDict stored = load(path, {.mode = MapMode::Shared, .allow_pickle = allow_pickle});
  Appender appender;
  const TensorDict grown = appender.grown(stored, dense(rows), Trail());
  appender.write();
  save(grown, path, {.copy_existing = true, .archive = false});
}

}  // namespace tensorgrove::storage
