#include "tensorgrove/storage/memmap.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/text_backing.h"
#include "tensorgrove/storage/tree_save.h"

namespace tensorgrove::storage {
namespace {

fs::path absolute_name(const fs::path& path) {
  const fs::path whole = fs::absolute(path);
  return whole.has_filename() ? whole : whole.parent_path();
}

TensorDict to_memory(const TensorDict& td, const SaveOptions& options, SaveKind kind) {
  const auto on_tensor = [&](const Tensor& tensor) {
    const Window* window = kind != SaveKind::Zeros ? window_of(tensor) : nullptr;
    if (window != nullptr && window->region->mode() == MapMode::Guarded)
      fail(ErrorKind::Runtime, "no path is given, and ", window->region->path().native(),
           R"( is mapped privately. Give one, or load it with mode="r+" to save where it is, )",
           R"(or with mode="r" to copy it to shared memory.)");
    const bool stays = window != nullptr && window->region->is_shared() &&
                       (window->region->path().empty() || !options.copy_existing);
    return stays ? tensor : map_copy(tensor, {}, kind != SaveKind::Zeros);
  };
  // As with tensors, non-tensor data that is shared already is not copied.
  const auto on_text = [&](const ObjectArray& array) {
    TextBacking* backing = kind != SaveKind::Zeros ? backing_of(array) : nullptr;
    const std::optional<TextLink> link = backing != nullptr && backing->mode() != MapMode::Private
                                             ? backing->link(array)
                                             : std::nullopt;
    return link && (link->path.empty() || !options.copy_existing) ? array : leaf::copy(array);
  };
  const TensorDict mapped =
      rebuild(td, {.op = "memmap", .tensor = on_tensor, .objects = on_text, .device = at::kCPU});
  return lock_as_mapped(share_text(mapped, /*replaces_refusals=*/false));
}

bool is_archive_path(const fs::path& path, const SaveOptions& options) {
  return options.archive.value_or(path.extension() == ".tdz");
}

TensorDict store(const TensorDict& td, const fs::path& given, const SaveOptions& options,
                 SaveKind kind) {
  const bool is_archive = is_archive_path(given, options);
  if (is_archive && given.empty()) fail(ErrorKind::Value, "an archive needs a path");
  if (options.compression != Compression::Stored && (!is_archive || kind == SaveKind::Zeros))
    fail(ErrorKind::Value, "only the values in an archive can be compressed");
  const fs::path own_folder = kind == SaveKind::Zeros ? fs::path() : folder_of(td);
  if (given.empty() && own_folder.empty()) return to_memory(td, options, kind);

  const fs::path path = given.empty() ? own_folder : absolute_name(given);
  if (is_archive) {
    const TensorDict mapped = to_archive(td, path, options, kind);
    return kind == SaveKind::Zeros ? lock_as_mapped(mapped) : mapped;
  }
  FolderEdit edit(path);
  const TensorDict mapped = to_folder(td, path, edit, options, kind);
  // The save may have replaced the files that `td` maps, so move it to the new ones.
  if (!own_folder.empty() && resolved(own_folder) == edit.target()) replace_leaves(td, mapped);
  return lock_as_mapped(mapped);
}

TensorDict load_folder(const fs::path& path, const LoadOptions& options) {
  MapMode mode = options.mode;
  if (mode == MapMode::SharedIfWritable && !is_writable(path)) mode = MapMode::Guarded;
  return read_one_version(path, options.mode, [&](Folder& folder) {
    const std::vector<TreePlan::Branch> branches =
        read_tree(folder, find_prefix(folder, options.subpath, options.escapes_keys), options);
    attach_to_folder(branches, folder, mode == MapMode::SharedIfWritable ? MapMode::Shared : mode,
                     options.allow_pickle);
    return branches.front().node;
  });
}

}  // namespace

TensorDict save(const TensorDict& td, const fs::path& path, const SaveOptions& options) {
  return store(td, path, options, SaveKind::Save);
}

TensorDict memmap(const TensorDict& td, const fs::path& path, const SaveOptions& options) {
  return store(td, path, options, SaveKind::Memmap);
}

TensorDict memmap_(const TensorDict& td, const fs::path& path, const SaveOptions& options) {
  check_in_memory("memmap_", td);
  if (is_archive_path(path, options))
    fail(ErrorKind::Value, "memmap_: an archive cannot be written in place. Use save() for ",
         path.native());
  replace_leaves(td, memmap(td, path, options));
  return lock_as_mapped(td);
}

TensorDict memmap_like(const TensorDict& td, const fs::path& path, const SaveOptions& options) {
  return store(td, path, options, SaveKind::Zeros);
}

TensorDict load(const fs::path& path, const LoadOptions& options) {
  if (fs::is_directory(path)) return load_folder(absolute_name(path), options);
  const MapMode mode = options.mode == MapMode::SharedIfWritable ? MapMode::Guarded : options.mode;
  Archive archive(Region::open(path, mode), options.num_threads);
  const std::string prefix = find_prefix(archive, options.subpath, options.escapes_keys);
  archive.prefetch(prefix);
  return refuse_text_writes(read_tree(archive, prefix, options).front().node, archive.region());
}

}  // namespace tensorgrove::storage
