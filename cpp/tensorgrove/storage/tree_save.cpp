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

/// The plan of a twin of `td`, which is its first branch.
TreePlan plan_twin(const TensorDict& td, const SaveOptions& options, Manner manner) {
  const char* op = manner == Manner::Save ? "save" : "memmap";
  const auto same = [](const Tensor& tensor) { return tensor; };
  return plan_tree(
      rebuild(td, {.op = op, .tensor = same, .objects = leaf::copy, .device = at::kCPU}),
      {.op = op, .copies_values = manner != Manner::Like, .escapes_keys = options.escapes_keys});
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

/// Throws unless the save above `edit`'s folder still loads with `batch` there.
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
      if (!folder_of(node).empty()) homes_.insert(folder_of(node));
    }
  }

  /// It touches no host object.
  void find_previous(bool exists_ok) {
    const Folder old(edit_.target(), MapMode::Private);
    const bool is_anothers = is_anothers_metadata(old);
    if (is_anothers) previous_.clear();
    // Damaged metadata cannot name its files, and saving again should mend it.
    const bool mends = edit_.is_damaged() && !is_anothers;
    std::set<fs::path> homes;
    for (const fs::path& home : homes_) homes.insert(resolved(home));
    for (const auto& [name, content] : plan_.pieces) {
      if (!old.has(name)) continue;
      const fs::path path = old.path() / name;
      if (name.ends_with(kTensorSuffix)) {
        const bool is_source =
            content.file() != nullptr && resolved(content.file()->path()) == path;
        if (!exists_ok && !is_source) fail_exists(path);
        if (is_source && content.file()->is_current()) check_has_all_rows(name, content.size());
        if (is_source || mends) previous_.insert(name);
      } else if (!previous_.contains(name) && name.ends_with(std::string("/") + kMeta) &&
                 (mends || homes.contains(path.parent_path()))) {
        // A nested container that was mapped there by itself becomes a part of this save.
        const Folder inner(path.parent_path(), MapMode::Private);
        if (is_anothers_metadata(inner)) continue;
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

  /// It touches no host object.
  void write(size_t threads) {
    write_tree(plan_, edit_.staged().path(), threads,
               [&](const TreePlan::Piece& piece) { return reuses(piece); });
  }

 private:
  static bool is_anothers_metadata(const Folder& old) {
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
    if (listed == edit_.listing().end() || edit_.is_damaged() || listed->second.is_null()) return;
    const Json& record = listed->second;
    if (!is_ragged(record) &&
        byte_count(sizes_from(record.at("shape")), dtype_from(record.at("dtype"))) > size)
      fail(ErrorKind::Runtime, edit_.target().native(), " has grown since this data was loaded. ",
           "Load it again, or save a clone() to drop the new rows.");
  }

  bool is_previous(const Region& file) const {
    return previous_.contains(resolved(file.path()).lexically_relative(edit_.target()));
  }

  /// Links a file of the version that is replaced. It then costs no copy, and its mappings stay
  /// live. A link to any other file would make two saves share their bytes.
  bool reuses(const TreePlan::Piece& piece) {
    const Region* file = piece.content.file();
    return file != nullptr && file->is_current() && is_previous(*file) &&
           linked_.insert(file->status().inode).second &&
           link(resolved(file->path()).c_str(), (edit_.staged().path() / piece.name).c_str()) == 0;
  }

  const TreePlan& plan_;
  FolderEdit& edit_;
  FileNames previous_;
  /// The folders that the source's containers are mapped from.
  std::set<fs::path> homes_;
  std::set<uint64_t> linked_;
};

void map_leaf(const TreePlan::Leaf& leaf, Tree& tree) {
  leaf.parent->put(leaf.key, read_tensor(tree, leaf.stem, leaf.record, leaf.parent.batch_size()));
}

/// Leaves alone those that map their file already.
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
                     const SaveOptions& options, Manner manner) {
  // Planned during the turn, so that it has the non-tensor data of all earlier writers.
  const TreePlan plan = plan_twin(td, options, manner);
  if (edit.is_nested()) check_fits_above(edit, td.batch_size());
  FolderSave save(td, plan, edit);
  language().blocking([&] { save.find_previous(options.exists_ok); });
  if (manner != Manner::Like && !options.copy_existing) save.refuse_duplicates();
  language().blocking([&] { save.write(options.num_threads); });
  map_leaves(plan, path, edit.staged().path());
  const Durability durability =
      manner == Manner::Save || !save.previous().empty() ? Durability::Synced : Durability::Cached;
  bool was_linked = false;
  language().blocking([&] {
    edit.staged().publish(save.previous(), durability);
    was_linked = edit.staged().finish(durability);
  });
  // Where there are no hard links, the files in place are copies of those that were mapped.
  if (was_linked) map_leaves(plan, path, {});
  const auto is_pickle = [](const TreePlan::Piece& piece) {
    return piece.name.ends_with(kValuePickle) || piece.name.ends_with(kStackPickle);
  };
  Folder folder(path, MapMode::Shared);
  tie_to_folder(plan.branches, folder, MapMode::Shared,
                std::ranges::any_of(plan.pieces, is_pickle));
  return plan.branches.front().node;
}

TensorDict to_archive(const TensorDict& td, const fs::path& path, const SaveOptions& options,
                      Manner manner) {
  const TreePlan plan = plan_twin(td, options, manner);
  const bool replaces = fs::exists(path);
  if (replaces && !options.exists_ok) fail_exists(path);
  std::optional<StagedFile> staged;
  language().blocking([&] {
    fs::create_directories(path.parent_path());
    staged.emplace(path).create([&](File& file) {
      ZipWriter zip(file);
      for (const auto& [name, content] : plan.pieces)
        zip.add(name, content,
                name.ends_with(kTensorSuffix) ? options.compression : Compression::Stored);
      zip.finish();
    });
  });
  const MapMode mode = manner == Manner::Like ? MapMode::Shared : MapMode::Guarded;
  Archive archive(Region::open(staged->path(), mode, {}, path), options.num_threads);
  archive.prefetch("");
  for (const TreePlan::Leaf& leaf : plan.leaves) map_leaf(leaf, archive);
  language().blocking([&] {
    staged->commit(manner == Manner::Save || replaces ? Durability::Synced : Durability::Cached);
    staged.reset();
  });
  return refuse_text_writes(plan.branches.front().node, archive.region());
}

}  // namespace tensorgrove::storage
