#include "tensorgrove/storage/tree_save.h"

#include <unistd.h>

#include <set>

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/walk.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/text_backing.h"

namespace tensorgrove::storage {
namespace {

/// Plans the save of a shallow copy of `td`. That copy, the plan's first branch, is the result.
TreePlan plan_save(const TensorDict& td, const SaveOptions& options, SaveKind kind,
                   const decltype(PlanOptions::stage_text)& stage_text = {}) {
  const char* op = kind == SaveKind::Save ? "save" : "memmap";
  const auto same = [](const Tensor& tensor) { return tensor; };
  return plan_tree(
      rebuild(td, {.op = op, .tensor = same, .objects = leaf::copy, .device = at::kCPU}),
      {.op = op,
       .copies_values = kind != SaveKind::Zeros,
       .escapes_keys = options.escapes_keys,
       .stage_text = stage_text});
}

[[noreturn]] void fail_exists(const fs::path& path) {
  fail(ErrorKind::Runtime, path.native(), " already exists. Pass existsok=True to replace it.");
}

/// The batch size that the metadata in `folder` states, if it does.
std::optional<Shape> stated_batch(const fs::path& folder) {
  const Json meta = read_meta(Folder(folder, MapMode::Private), "");
  if (class_from(meta.at("_type")) != kDenseType || meta.get("shape").is_null()) return {};
  return to_shape(sizes_from(meta.at("shape")));
}

/// Throws if giving `edit`'s nested container the size `batch` would break the enclosing save.
void check_fits_above(const FolderEdit& edit, ShapeRef batch) {
  const std::optional<Shape> outer = stated_batch(edit.target().parent_path());
  const std::optional<Shape> needed =
      outer || edit.is_damaged() ? outer : stated_batch(edit.target());
  if (needed && !(outer ? starts_with(batch, *needed) : same_shape(batch, *needed)))
    fail(ErrorKind::Value, edit.target().native(), " is a part of the save above it, which needs ",
         "the batch size ", ShapeRef(*needed), " there, not ", batch);
}

/// Works out which files of the folder a save may replace, and fills the stage.
class FolderSave {
 public:
  FolderSave(const TensorDict& source, const TreePlan& plan, FolderEdit& edit)
      : plan_(plan), edit_(edit), previous_(names_in(edit.listing())) {
    for (const TensorDict& node : nodes_of(source)) {
      if (!folder_of(node).empty()) source_folders_.insert(folder_of(node));
    }
  }

  /// Finds the files that the save may replace. Needs no GIL.
  void find_previous(bool exists_ok) {
    const Folder old(edit_.target(), MapMode::Private);
    const bool is_foreign = has_foreign_metadata(old);
    if (is_foreign) previous_.clear();
    // Damaged metadata cannot list its files, but saving again should still repair the folder.
    const bool repairs = edit_.is_damaged() && !is_foreign;
    std::set<fs::path> sources;
    for (const fs::path& own_folder : source_folders_) sources.insert(resolved(own_folder));
    for (const auto& [name, content] : plan_.outputs) {
      if (!old.has(name)) continue;
      const fs::path path = old.path() / name;
      if (name.ends_with(kTensorSuffix)) {
        const bool is_source =
            content.file() != nullptr && resolved(content.file()->path()) == path;
        if (!exists_ok && !is_source) fail_exists(path);
        if (is_source && content.file()->is_current()) check_has_all_rows(name, content.size());
        if (is_source || repairs) previous_.insert(name);
      } else if (!previous_.contains(name) && name.ends_with(std::string("/") + kMeta) &&
                 (repairs || sources.contains(path.parent_path()))) {
        // A nested container that was mapped there by itself becomes a part of this save.
        const Folder inner(path.parent_path(), MapMode::Private);
        if (has_foreign_metadata(inner)) continue;
        previous_.insert(fs::path(name).parent_path());
        for (const auto& listed : list_tree(inner))
          previous_.insert(fs::path(name).parent_path() / listed.first);
      }
    }
  }

  const FileNames& previous() const { return previous_; }

  void refuse_duplicates() const {
    for (const TreePlan::Leaf& leaf : plan_.leaves) {
      const Tensor tensor = leaf.parent.tensor(leaf.key);
      const Window* window = window_of(tensor);
      if (window == nullptr || window->kind != Window::Kind::Whole) continue;
      const Region& file = *window->region;
      if (file.is_shared() && !file.path().empty() && file.is_current() && !is_previous(file))
        fail(ErrorKind::Runtime, "entry ", Path(leaf.key), " is already stored in ",
             file.path().native(), ". Pass copy_existing=True to store it again in ",
             edit_.target().native());
    }
  }

  /// Needs no GIL.
  void write(size_t threads) {
    write_tree(plan_, edit_.staged().path(), threads,
               [&](const TreePlan::Output& output) { return reuses(output); });
  }

 private:
  static bool has_foreign_metadata(const Folder& old) {
    if (!old.has(kMeta)) return false;
    try {
      const Json meta = read_meta(old, "");
      return meta.find<Json::Members>() == nullptr || meta.get("_type").is_null();
    } catch (const Error&) {
      return false;  // damaged
    }
  }

  /// A mapping from before an append lacks the new rows, and saving it would drop them.
  void check_has_all_rows(const std::string& name, int64_t size) const {
    const auto listed = edit_.listing().find(name);
    if (listed != edit_.listing().end() && !edit_.is_damaged() &&
        stated_bytes(listed->second) > size)
      fail(ErrorKind::Runtime, edit_.target().native(), " has grown since this data was loaded. ",
           "Load it again, or save a clone() to drop the new rows.");
  }

  bool is_previous(const Region& file) const {
    return previous_.contains(resolved(file.path()).lexically_relative(edit_.target()));
  }

  /// Hard-links a mapped file of the version being replaced, which saves a copy and keeps its
  /// mappings live. No other file is linked, or two saves would share their bytes.
  bool reuses(const TreePlan::Output& output) {
    const Region* file = output.content.file();
    return file != nullptr && file->is_current() && is_previous(*file) &&
           linked_.insert(file->status().inode).second &&
           link(resolved(file->path()).c_str(), (edit_.staged().path() / output.name).c_str()) == 0;
  }

  const TreePlan& plan_;
  FolderEdit& edit_;
  FileNames previous_;
  /// The folders that the source's containers are mapped from.
  std::set<fs::path> source_folders_;
  std::set<uint64_t> linked_;
};

void map_leaf(const TreePlan::Leaf& leaf, Tree& tree) {
  leaf.parent->put(leaf.key, read_tensor(tree, leaf.stem, leaf.record, leaf.parent.batch_size()));
}

/// Maps the plan's tensors from their files, except those that are mapped from there already.
void map_leaves(const TreePlan& plan, const fs::path& path, const fs::path& staged) {
  Folder folder(path, MapMode::Shared, staged);
  for (const TreePlan::Leaf& leaf : plan.leaves) {
    const Tensor old = leaf.parent.tensor(leaf.key);
    const std::string name = leaf.stem + kTensorSuffix;
    const bool is_there = is_whole_file(old) && !old.requires_grad() &&
                          window_of(old)->region->path() == path / name &&
                          status_of(folder.file(name))
                              .value_or(FileStatus())
                              .is_same_file(window_of(old)->region->status());
    if (!is_there) map_leaf(leaf, folder);
  }
}

}  // namespace

TensorDict to_folder(const TensorDict& td, const fs::path& path, FolderEdit& edit,
                     const SaveOptions& options, SaveKind kind,
                     const decltype(PlanOptions::stage_text)& stage_text) {
  // Planned under the lock, so that it includes the non-tensor data of all earlier writers.
  const TreePlan plan = plan_save(td, options, kind, stage_text);
  if (edit.is_nested()) check_fits_above(edit, td.batch_size());
  FolderSave save(td, plan, edit);
  codec().blocking([&] { save.find_previous(options.exists_ok); });
  if (kind != SaveKind::Zeros && !options.copy_existing) save.refuse_duplicates();
  codec().blocking([&] { save.write(options.num_threads); });
  map_leaves(plan, path, edit.staged().path());
  const Durability durability =
      kind == SaveKind::Save || !save.previous().empty() ? Durability::Synced : Durability::Cached;
  bool was_linked = false;
  codec().blocking([&] {
    edit.staged().publish(save.previous(), durability);
    was_linked = edit.staged().finish(durability);
  });
  // Where there are no hard links, the files in place are copies of those that were mapped.
  if (was_linked) map_leaves(plan, path, {});
  const auto is_pickle = [](const TreePlan::Output& output) {
    return output.name.ends_with(kValuePickle) || output.name.ends_with(kStackPickle);
  };
  Folder folder(path, MapMode::Shared);
  attach_to_folder(plan.branches, folder, MapMode::Shared,
                   std::ranges::any_of(plan.outputs, is_pickle));
  return plan.branches.front().node;
}

TensorDict to_archive(const TensorDict& td, const fs::path& path, const SaveOptions& options,
                      SaveKind kind) {
  const TreePlan plan = plan_save(td, options, kind);
  const bool replaces = fs::exists(path);
  if (replaces && !options.exists_ok) fail_exists(path);
  std::optional<StagedFile> staged;
  codec().blocking([&] {
    fs::create_directories(path.parent_path());
    staged.emplace(path).create([&](File& file) {
      ZipWriter zip(file);
      for (const auto& [name, content] : plan.outputs)
        zip.add(name, content,
                name.ends_with(kTensorSuffix) ? options.compression : Compression::Stored);
      zip.finish();
    });
  });
  const MapMode mode = kind == SaveKind::Zeros ? MapMode::Shared : MapMode::Guarded;
  Archive archive(Region::open(staged->path(), mode, {}, path), options.num_threads);
  archive.prefetch("");
  for (const TreePlan::Leaf& leaf : plan.leaves) map_leaf(leaf, archive);
  codec().blocking([&] {
    staged->commit(kind == SaveKind::Save || replaces ? Durability::Synced : Durability::Cached);
    staged.reset();
  });
  return refuse_text_writes(plan.branches.front().node, archive.region());
}

}  // namespace tensorgrove::storage
