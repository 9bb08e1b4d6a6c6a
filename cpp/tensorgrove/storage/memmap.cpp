#include "tensorgrove/storage/memmap.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/rebuild.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/tree_save.h"

namespace tensorgrove::storage {
namespace {

fs::path absolute_name(const fs::path& path) {
  const fs::path whole = fs::absolute(path);
  return whole.has_filename() ? whole : whole.parent_path();
}

TensorDict twin_of(const TensorDict& td, c10::function_ref<Tensor(const Tensor&)> on_tensor) {
  return rebuild(td,
                 {.op = "memmap", .tensor = on_tensor, .objects = leaf::copy, .device = at::kCPU});
}

TensorDict to_memory(const TensorDict& td, const SaveOptions& options, Manner manner) {
  return lock_as_mapped(twin_of(td, [&](const Tensor& tensor) {
    const Window* window = window_of(tensor);
    const bool stays = manner != Manner::Like && window != nullptr && window->region->is_shared() &&
                       (window->region->path().empty() || !options.copy_existing);
    return stays ? tensor : map_copy(tensor, {}, manner != Manner::Like);
  }));
}

bool is_archive_path(const fs::path& path, const SaveOptions& options) {
  return options.archive.value_or(path.extension() == ".tdz");
}

TensorDict store(const TensorDict& td, const fs::path& given, const SaveOptions& options,
                 Manner manner) {
  const bool is_archive = is_archive_path(given, options);
  if (is_archive && given.empty()) fail(ErrorKind::Value, "an archive needs a path");
  if (options.compression != Compression::Stored && (!is_archive || manner == Manner::Like))
    fail(ErrorKind::Value, "only the values in an archive can be compressed");
  const fs::path home = manner == Manner::Like ? fs::path() : folder_of(td);
  if (given.empty() && home.empty()) return to_memory(td, options, manner);

  const fs::path path = given.empty() ? home : absolute_name(given);
  TensorDict twin = twin_of(td, [](const Tensor& tensor) { return tensor; });
  const TreePlan plan = plan_tree(twin, {.op = manner == Manner::Save ? "save" : "memmap",
                                         .copies_values = manner != Manner::Like,
                                         .escapes_keys = options.escapes_keys});
  (is_archive ? to_archive : to_folder)(plan, path, options, manner);
  // Files that the source had mapped may be gone now, and writes to them would vanish.
  if (!is_archive && !home.empty() && resolved(home) == resolved(path)) graft(td, twin);
  return is_archive && manner != Manner::Like ? twin : lock_as_mapped(twin);
}

TensorDict load_folder(const fs::path& path, const LoadOptions& options) {
  const MapMode mode = options.mode.value_or(MapMode::SharedIfWritable);
  const auto stamp = [&] {
    return std::pair(current_version(path), status_of(current_version(path) / kMeta));
  };
  // A save may replace the folder while it is read, which shows in the file of its metadata.
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto before = stamp();
    try {
      Folder folder(path, mode);
      const std::vector<TreePlan::Branch> branches =
          read_tree(folder, find_place(folder, options.subpath, options.escapes_keys),
                    {.allow_pickle = options.allow_pickle, .escapes_keys = options.escapes_keys});
      if (mode != MapMode::Private && is_writable(path))
        tie_to_folder(branches, path, options.allow_pickle);
      if (stamp() == before) return branches.front().node;
    } catch (const std::runtime_error&) {
      if (stamp() == before) throw;
    }
  }
  fail_damaged(path, "it is being saved again and again");
}

}  // namespace

TensorDict save(const TensorDict& td, const fs::path& path, const SaveOptions& options) {
  return store(td, path, options, Manner::Save);
}

TensorDict memmap(const TensorDict& td, const fs::path& path, const SaveOptions& options) {
  return store(td, path, options, Manner::Map);
}

TensorDict memmap_(const TensorDict& td, const fs::path& path, const SaveOptions& options) {
  if (is_archive_path(path, options))
    fail(ErrorKind::Value, "memmap_: an archive cannot be written in place. Use save() for ",
         path.native());
  graft(td, memmap(td, path, options));
  return lock_as_mapped(td);
}

TensorDict memmap_like(const TensorDict& td, const fs::path& path, const SaveOptions& options) {
  return store(td, path, options, Manner::Like);
}

TensorDict load(const fs::path& path, const LoadOptions& options) {
  if (fs::is_directory(path)) return load_folder(absolute_name(path), options);
  Archive archive(Region::open(path, options.mode.value_or(MapMode::Private)), options.num_threads);
  const std::string place = find_place(archive, options.subpath, options.escapes_keys);
  archive.prefetch(place);
  return read_tree(archive, place,
                   {.allow_pickle = options.allow_pickle, .escapes_keys = options.escapes_keys})
      .front()
      .node;
}

}  // namespace tensorgrove::storage
