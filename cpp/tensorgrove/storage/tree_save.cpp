#include "tensorgrove/storage/tree_save.h"

#include <unistd.h>

#include <set>

#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/records.h"

namespace tensorgrove::storage {
namespace {

const fs::path* own_file(const Tensor& tensor) {
  const Window* window = window_of(tensor);
  const bool has_one =
      window != nullptr && window->kind == Window::Kind::Whole && !window->region->path().empty();
  return has_one ? &window->region->path() : nullptr;
}

void refuse_duplicates(const TreePlan& plan, const fs::path& target) {
  for (const TreePlan::Leaf& leaf : plan.leaves) {
    const Tensor tensor = leaf.parent.tensor(leaf.key);
    if (const fs::path* file = own_file(tensor); file != nullptr && !lies_in(*file, target))
      fail(ErrorKind::Runtime, "entry ", Path(leaf.key), " is already stored in ", file->native(),
           ". Pass copy_existing=True to store it again in ", target.native());
  }
}

[[noreturn]] void fail_exists(const fs::path& path) {
  fail(ErrorKind::Runtime, path.native(), " already exists. Pass existsok=True to replace it.");
}

/// Fills a staged folder, and commits it. It touches no host object.
class FolderSave {
 public:
  FolderSave(const TreePlan& plan, const fs::path& path) : plan_(plan), staged_(path) {}

  void run(const SaveOptions& options, Manner manner) {
    const Folder old(staged_.target(), MapMode::Private);
    listing_ = list_tree(old);
    FileNames previous = names_in(listing_);
    if (is_anothers_metadata(old)) previous.clear();
    const bool waits = manner == Manner::Save || !previous.empty();
    for (const TreePlan::Piece& piece : plan_.pieces) {
      if (!piece.name.ends_with(kTensorSuffix) || !old.has(piece.name)) continue;
      const Region* file = piece.content.file();
      if (!options.exists_ok &&
          (file == nullptr || resolved(file->path()) != old.path() / piece.name))
        fail_exists(old.path() / piece.name);
      previous.insert(piece.name);
    }
    // A container that was saved by itself, where a nested one now goes.
    for (const TreePlan::Piece& piece : plan_.pieces) {
      if (!piece.name.ends_with(std::string("/") + kMeta) || previous.contains(piece.name))
        continue;
      const fs::path place = fs::path(piece.name).parent_path();
      const Folder inner(old.path() / place, MapMode::Private);
      if (is_anothers_metadata(inner)) continue;
      for (const auto& listed : list_tree(inner)) previous.insert(place / listed.first);
    }
    for (const TreePlan::Leaf& leaf : plan_.leaves)
      records_[leaf.stem + kTensorSuffix] = &leaf.record;
    write_tree(plan_, staged_.path(), options.num_threads,
               [&](const TreePlan::Piece& piece) { return reuses(piece); });
    staged_.commit(previous, waits ? Durability::Synced : Durability::Cached);
  }

 private:
  static bool is_anothers_metadata(const Folder& old) {
    if (!old.has(kMeta)) return false;
    try {
      const Json meta = read_meta(old, "");
      return meta.find<Json::Members>() == nullptr || meta.get("_type").is_null();
    } catch (const Error&) {
      return false;  // damaged, which saving again should mend
    }
  }

  /// Whether the rows in the old file `name` are of the kind that the new tensor has.
  bool has_same_rows(const std::string& name) const {
    const auto old = listing_.find(name);
    if (old == listing_.end()) return true;
    const Json& record = *records_.at(name);
    const auto row = [](const Json& own) {
      const auto* shape = own.get("shape").find<Json::Array>();
      if (shape == nullptr || shape->empty()) return own.get("dtype").dump();
      return own.get("dtype").dump() + Json(Json::Array(shape->begin() + 1, shape->end())).dump();
    };
    return row(old->second) == row(record) && is_ragged(old->second) == is_ragged(record);
  }

  /// Links a file that the target has already. It then costs no copy, and its mappings stay live.
  bool reuses(const TreePlan::Piece& piece) {
    const fs::path place = staged_.path() / piece.name;
    if (piece.content.is_zeros()) {
      const fs::path old = staged_.target() / piece.name;
      if (!status_of(old) || fs::is_symlink(old) || !has_same_rows(piece.name)) return false;
      if (link(old.c_str(), place.c_str()) != 0) fs::copy_file(old, place);
      const File file = File::open(place, File::Access::Write);
      if (file.status().size < piece.content.size()) file.resize(piece.content.size());
      return true;
    }
    const Region* file = piece.content.file();
    return file != nullptr && file->is_current() && lies_in(file->path(), staged_.target()) &&
           linked_.insert(file->status().inode).second &&
           link(resolved(file->path()).c_str(), place.c_str()) == 0;
  }

  const TreePlan& plan_;
  StagedFolder staged_;
  Listing listing_;
  std::map<std::string, const Json*> records_;
  std::set<uint64_t> linked_;
};

void map_leaves(const TreePlan& plan, Tree& tree) {
  for (const TreePlan::Leaf& leaf : plan.leaves) {
    const Tensor old = leaf.parent.tensor(leaf.key);
    const bool is_there =
        is_whole_file(old) && !old.requires_grad() &&
        window_of(old)->region->path() == tree.path() / (leaf.stem + kTensorSuffix) &&
        window_of(old)->region->is_current();
    if (!is_there)
      leaf.parent->put(leaf.key,
                       read_tensor(tree, leaf.stem, leaf.record, leaf.parent.batch_size()));
  }
}

}  // namespace

void to_folder(const TreePlan& plan, const fs::path& path, const SaveOptions& options,
               Manner manner) {
  if (manner != Manner::Like && !options.copy_existing) refuse_duplicates(plan, resolved(path));
  std::optional<FolderSave> saving;  // holds the savers' lock until the files are mapped
  language().blocking([&] { saving.emplace(plan, path).run(options, manner); });
  Folder folder(path, MapMode::Shared);
  map_leaves(plan, folder);
  language().blocking([&] { saving.reset(); });
  const auto is_pickle = [](const TreePlan::Piece& piece) {
    return piece.name.ends_with(kValuePickle) || piece.name.ends_with(kStackPickle);
  };
  tie_to_folder(plan.branches, path, std::ranges::any_of(plan.pieces, is_pickle));
}

void to_archive(const TreePlan& plan, const fs::path& path, const SaveOptions& options,
                Manner manner) {
  const bool replaces = fs::exists(path);
  if (replaces && !options.exists_ok) fail_exists(path);
  std::shared_ptr<const Region> region;
  language().blocking([&] {
    fs::create_directories(path.parent_path());
    const StagedFile staged(path);  // no other saver comes before it is mapped
    const Durability durability =
        manner == Manner::Save || replaces ? Durability::Synced : Durability::Cached;
    staged.write(
        [&](File& file) {
          ZipWriter zip(file);
          for (const auto& [name, content] : plan.pieces)
            zip.add(name, content,
                    name.ends_with(kTensorSuffix) ? options.compression : Compression::Stored);
          zip.finish();
        },
        durability);
    region = Region::open(path, manner == Manner::Like ? MapMode::Shared : MapMode::Private);
  });
  Archive archive(std::move(region), options.num_threads);
  archive.prefetch("");
  map_leaves(plan, archive);
}

}  // namespace tensorgrove::storage
