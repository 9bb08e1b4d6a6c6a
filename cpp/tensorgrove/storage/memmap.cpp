#include "tensorgrove/storage/memmap.h"

#include <unistd.h>

#include <cstring>
#include <set>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/rebuild.h"
#include "tensorgrove/storage/placement.h"
#include "tensorgrove/storage/ragged.h"
#include "tensorgrove/storage/records.h"

namespace tensorgrove::storage {
namespace {

enum class Manner : uint8_t { Save, Map, Like };

fs::path absolute_name(const fs::path& path) {
  const fs::path whole = fs::absolute(path);
  return whole.has_filename() ? whole : whole.parent_path();
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return resolved(file).native().starts_with((folder / "").native());
}

TensorDict twin_of(const TensorDict& td, c10::function_ref<Tensor(const Tensor&)> on_tensor) {
  const auto own_cells = [](const ObjectArray& array) { return array.with_own_cells(); };
  return rebuild(td,
                 {.op = "memmap", .tensor = on_tensor, .objects = own_cells, .device = at::kCPU});
}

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
    const StagedFile staged(path);
    File file = File::create(staged.path());
    ZipWriter zip(file);
    for (const auto& [name, content] : plan.pieces)
      zip.add(name, content,
              name.ends_with(kTensorSuffix) ? options.compression : Compression::Stored);
    zip.finish();
    file.close();
    staged.commit(manner == Manner::Save || replaces ? Durability::Synced : Durability::Cached);
    region = Region::open(path, manner == Manner::Like ? MapMode::Shared : MapMode::Private);
  });
  Archive archive(std::move(region), options.num_threads);
  archive.prefetch("");
  map_leaves(plan, archive);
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

Tensor map_copy(const Tensor& tensor, const fs::path& path, bool copies_values) {
  const Key name("tensor");
  const Trail root;
  const Content content = content_of("memmap", Trail(root, name), tensor, copies_values);
  const c10::DimVector sizes = tensor.is_nested()
                                   ? c10::DimVector{content.size() / tensor.element_size()}
                                   : c10::DimVector(tensor.sizes());
  const at::ScalarType dtype = tensor.scalar_type();
  Tensor mapped;
  language().blocking([&] {
    if (path.empty()) {
      mapped = map_anonymous(sizes, dtype);
      std::byte* next = leaf::mutable_bytes(mapped);
      if (content.is_zeros()) return;
      content.stream([&](Bytes bytes) {
        std::memcpy(next, bytes.data(), bytes.size());
        next += bytes.size();
      });
      return;
    }
    const Region* source = content.file();
    const std::optional<FileStatus> old = status_of(path);
    if (old && (!copies_values || (source != nullptr && source->status().is_same_file(*old)))) {
      if (old->size < content.size()) File::open(path, File::Access::Write).resize(content.size());
    } else {
      const StagedFile staged(path);
      File file = File::create(staged.path());
      content.append_to(file);
      file.close();
      staged.commit(old ? Durability::Synced : Durability::Cached);
    }
    mapped = map_file(path, sizes, dtype, MapMode::Shared);
  });
  if (tensor.layout() == at::kJagged)
    return jagged_rows(mapped, row_sizes(tensor), describe_jagged(tensor));
  if (tensor.is_nested()) return view_rows(mapped, row_sizes(tensor));
  return leaf::is_unbatched(tensor) ? leaf::call_host("_around", {tensor, mapped}) : mapped;
}

}  // namespace tensorgrove::storage
