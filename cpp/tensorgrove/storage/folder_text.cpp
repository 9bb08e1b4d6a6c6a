// Non-tensor data backed by a folder. Readers poll the file's status, and writers replace the file.
// For large data that file lists parts, to which a write adds one.

#include <unistd.h>

#include "tensorgrove/storage/folder_edit.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/lease.h"
#include "tensorgrove/storage/text_backing.h"
#include "tensorgrove/storage/text_parts.h"

namespace tensorgrove::storage {
namespace {

std::optional<FileStatus> status_above(const fs::path& folder) {
  return status_of(current_file(folder.parent_path() / kMeta));
}

/// Identifies a version of a file. It omits the device number, which differs between hosts.
std::string version_of(const std::optional<FileStatus>& status) {
  return status ? c10::str(status->inode, " ", status->size, " ", status->modified) : "";
}

class FolderText final : public TextBacking, public std::enable_shared_from_this<FolderText> {
 public:
  /// `sizes` is the shape of the stored data, of which `map` may select only a part.
  FolderText(TextSource source, c10::DimVector sizes, CellMap map)
      : source_(std::move(source)), sizes_(std::move(sizes)), map_(std::move(map)) {}

  const fs::path& folder() const { return source_.folder; }
  MapMode mode() const override { return source_.mode; }

  void refresh(const ObjectArray& cells) override {
    const int64_t now = lease_clock();
    if (is_detached_ || now < lease_end_) return;
    if (!source_.read || status_of(folder() / kMeta) != source_.read) reread(cells);
    lease_end_ = now + kLease;
  }

  void stage(c10::IntArrayRef positions, c10::ArrayRef<Object> items,
             PendingList& pending) override;

  std::optional<TextLink> link(const ObjectArray& view) override {
    if (is_detached_ || !is_same_save()) return {};
    // A worker that writes ends without joining the parts.
    if (mode() == MapMode::Shared) note_text_parts(folder(), source_.allow_pickle);
    Json description;
    description.add("kind", "folder")
        .add("mode", mode() == MapMode::Shared    ? "r+"
                     : mode() == MapMode::Private ? "r"
                                                  : "")
        .add("version", version_of(source_.read))
        .add("allow_pickle", source_.allow_pickle)
        .add("shape", to_json(c10::IntArrayRef(sizes_)))
        .add("cells", map_.of_view(view).to_json());
    // Relative, because the folders above may have names that are not valid UTF-8, as JSON needs.
    if (!source_.tensor_file.empty())
      description.add("witness", source_.tensor_file.lexically_relative(folder()).native());
    return TextLink{.description = std::move(description), .path = folder()};
  }

  /// Whether the folder still holds the rows that this was loaded with: either nothing has saved it
  /// since, or the save kept its tensors' files, as an append does.
  bool is_same_save() const {
    if (status_above(folder()) == source_.parent) return true;
    return !source_.tensor_identity.empty() &&
           identity_of(current_file(source_.tensor_file)) == source_.tensor_identity;
  }

  /// Reads the stored data, which may have gained rows. Undefined if its kind or shape changed.
  TensorDict stored(Folder& files) const {
    const TensorDict leaf =
        read_tree(files, "", {.allow_pickle = source_.allow_pickle}).front().node;
    if (leaf->kind() != Node::Kind::NonTensor) return {};
    // tensordict stores a single value without its shape.
    if (leaf.dim() == 0 && !sizes_.empty())
      return non_tensor(as_non_tensor(leaf).front(),
                        {.batch = to_shape(sizes_), .tag = leaf->header.tag});
    return fits(pinned(leaf.batch_size())) ? leaf : TensorDict();
  }

  bool fits(c10::IntArrayRef sizes) const {
    return sizes.size() == sizes_.size() &&
           (sizes.empty() ||
            (sizes[0] >= sizes_[0] && sizes.slice(1) == c10::IntArrayRef(sizes_).slice(1)));
  }

  /// Records that our own write changed the file from `before` to `status`, to spare a reread.
  void record_write(const std::optional<FileStatus>& before,
                    const std::optional<FileStatus>& status,
                    const std::optional<TextParts>& parts) {
    if (source_.read == before) record_read(status, parts);
  }

  bool allows_pickles() const { return source_.allow_pickle; }

  /// Called after this process wrote a pickle there, which it must be able to read back.
  void trust_pickles() { source_.allow_pickle = true; }

 private:
  void record_read(const std::optional<FileStatus>& status, const std::optional<TextParts>& parts) {
    source_.read = status;
    first_part_ = parts ? parts->first() : 0;
    last_part_ = parts ? parts->last() : 0;
  }

  void reread(const ObjectArray& cells) {
    if (status_of(current_file(folder() / kMeta)) == source_.read) return;
    std::optional<FileStatus> status;
    std::optional<TextParts> parts;
    std::optional<TextChange> change;
    const TensorDict leaf =
        read_one_version(current_file(folder()), MapMode::Private, [&](Folder& files) {
          change.reset();
          if (!is_same_save() || !files.has(kMeta)) return TensorDict();
          // If the file is replaced after this, what is recorded is older than what is read.
          status = status_of(files.file(kMeta));
          parts = TextParts::of_large(files, "");
          TensorDict found;
          if (first_part_ != 0 && parts && parts->first() == first_part_)
            change = parts->changes_after(last_part_, files, source_.allow_pickle);
          else
            found = stored(files);
          files.take_status(kMeta);
          if (is_same_save()) return found;
          change.reset();
          return TensorDict();
        });
    // After another save, keep the old values, just as mapped tensors keep the old files.
    if (!leaf.defined() && !change) return;
    record_read(status, parts);
    if (change) {
      for (size_t at = 0; at < change->items.size(); ++at)
        cells.write(map_.cells_in(change->positions[at], 1), change->items[at]);
      return;
    }
    const NonTensorNode& text = as_non_tensor(leaf);
    if (!text.is_stack()) return cells.fill(text.front());
    const std::vector<Object> items = text.array().read(map_.positions());
    // Keep a value that all rows share from becoming a stack.
    if (cells.is_uniform_here() && are_one_string(items)) return cells.fill(items.front());
    cells.write(cells.positions(), items);
  }

  TextSource source_;
  c10::DimVector sizes_;
  CellMap map_;
  int64_t lease_end_ = 0;
  /// The numbers of the stored parts that the cells show, or zero if that is not known.
  int64_t first_part_ = 0;
  int64_t last_part_ = 0;
  /// A private mapping stops following the files at its first write, like a copy-on-write page.
  bool is_detached_ = false;
};

/// One call's writes to the non-tensor data of one save. The files are read again under the lock,
/// so that processes which write different rows do not undo each other's changes.
class FolderWrites final : public PendingWrites {
 public:
  struct Write {
    /// Flat positions in the stored data.
    std::vector<int64_t> positions;
    std::vector<Object> items;
    /// Whether the write sets all of the writer's cells to one value.
    bool is_fill;
  };

  explicit FolderWrites(fs::path root) : root_(std::move(root)) {}

  std::string place() const override { return root_; }

  void add(const fs::path& folder, std::shared_ptr<FolderText> text, Write write) {
    Entry& entry = entries_[folder];
    entry.texts.push_back(std::move(text));
    entry.writes.push_back(std::move(write));
  }

  /// Stages the deepest folder that holds all changed entries, so that they commit together.
  void prepare() override {
    fs::path common = entries_.begin()->first;
    while (entries_.size() > 1 && !std::ranges::all_of(entries_, [&](const auto& entry) {
             return lies_in(entry.first, common);
           }))
      common = common.parent_path();
    check_current();
    edit_.emplace(common).require_lock("a write of non-tensor data");
    check_current();
    FileNames kept = names_in(edit_->listing());
    for (auto& [folder, entry] : entries_) {
      const fs::path place = folder == common ? fs::path() : folder.lexically_relative(common);
      Folder files(folder, MapMode::Private);
      if (!files.has(kMeta)) fail_replaced(folder);
      entry.parts = TextParts::of_large(files, "");
      const std::vector<std::string> old_parts =
          entry.parts ? entry.parts->files() : std::vector<std::string>();
      const fs::path staged = edit_->staged().path() / place;
      if (!write_part(files, entry, staged) && !write_whole(files, entry, staged)) continue;
      for (const std::string& name : old_parts) kept.erase(place / name);
      for (const char* name : {kMeta, kValuePickle, kStackPickle}) kept.erase(place / name);
      has_changes_ = true;
    }
    if (has_changes_) codec().blocking([&] { link_files(kept); });
  }

  void commit() override {
    if (!has_changes_) return;
    codec().blocking(
        [&] { edit_->staged().publish(names_in(edit_->listing()), Durability::Ordered); });
  }

  void finish() override {
    if (!has_changes_) return;
    codec().blocking([&] { edit_->staged().finish(Durability::Ordered); });
    for (const auto& [folder, entry] : entries_) {
      // If one entry was written through two copies, each must still reread the other's writes.
      if (entry.texts.size() == 1)
        entry.texts[0]->record_write(entry.before, status_of(folder / kMeta), entry.parts);
    }
  }

 private:
  struct Entry {
    std::vector<std::shared_ptr<FolderText>> texts;
    std::vector<Write> writes;
    std::optional<FileStatus> before;
    /// Those of the new version, if it is in parts.
    std::optional<TextParts> parts;
  };

  [[noreturn]] static void fail_replaced(const fs::path& folder) {
    fail(ErrorKind::Runtime, "cannot write to ", folder.native(),
         ": its container was saved again, moved or removed. Load it again.");
  }

  void check_current() const {
    for (const auto& [folder, entry] : entries_) {
      if (!std::ranges::all_of(entry.texts, &FolderText::is_same_save)) fail_replaced(folder);
    }
  }

  static bool holds(const ObjectArray& array, const Write& write) {
    const std::vector<Object> old = array.read(write.positions);
    for (size_t at = 0; at < old.size(); ++at) {
      const Object& item = write.items[write.items.size() == 1 ? 0 : at];
      // Other objects can be equal and yet differ, as [1] and [True] do.
      if (item.type_name() != "str" || !item.equals(old[at])) return false;
    }
    return true;
  }

  /// Stages the writes as a new part, if the entry is large beside them. Returns whether it did.
  static bool write_part(Folder& files, Entry& entry, const fs::path& staged) {
    size_t count = 0;
    for (const Write& write : entry.writes) count += write.positions.size();
    if (!entry.parts || count == 0 || !entry.parts->has_room_for(count)) return false;
    if (!entry.texts[0]->fits(entry.parts->sizes())) fail_replaced(files.path());
    entry.before = files.take_status(kMeta);
    TextChange change;
    for (const Write& write : entry.writes) {
      for (size_t at = 0; at < write.positions.size(); ++at) {
        change.positions.push_back(write.positions[at]);
        change.items.push_back(write.items[write.items.size() == 1 ? 0 : at]);
      }
    }
    bool allow_pickle = entry.texts[0]->allows_pickles();
    const Json meta = entry.parts->stage(std::move(change), files, staged, allow_pickle);
    TreePlan plan;
    plan.outputs.push_back({.name = kMeta, .content = Content(meta.dump())});
    write_tree(plan, staged);
    if (allow_pickle != entry.texts[0]->allows_pickles())
      std::ranges::for_each(entry.texts, &FolderText::trust_pickles);
    note_text_parts(files.path(), allow_pickle);
    return true;
  }

  /// Stages the entry as one file, unless its values would be the same. Returns whether it did.
  static bool write_whole(Folder& files, Entry& entry, const fs::path& staged) {
    const TensorDict old = entry.texts[0]->stored(files);
    if (!old.defined()) fail_replaced(files.path());
    entry.before = files.take_status(kMeta);
    const NonTensorNode& leaf = as_non_tensor(old);
    const c10::DimVector sizes = pinned(old.batch_size());
    ObjectArray array = leaf.is_stack() ? ObjectArray(leaf.array().items(), sizes)
                                        : ObjectArray(leaf.front(), sizes);
    bool has_changed = false;
    for (const Write& write : entry.writes) {
      if (holds(array, write)) continue;
      has_changed = true;
      if (write.is_fill && std::ssize(write.positions) == array.layout().numel())
        array = ObjectArray(write.items.front(), sizes);
      else
        array.write(write.positions, write.items);
    }
    if (!has_changed) return false;
    entry.parts.reset();
    const TreePlan plan = plan_tree(non_tensor(array, {.tag = old->header.tag}), {});
    codec().blocking([&] { write_tree(plan, staged); });
    if (plan.outputs.size() > 1) std::ranges::for_each(entry.texts, &FolderText::trust_pickles);
    return true;
  }

  /// Hard-links the unchanged files into the stage. Copies would detach their live mappings.
  void link_files(const FileNames& kept) {
    const fs::path& target = edit_->target();
    for (auto at = fs::recursive_directory_iterator(target); at != fs::end(at); ++at) {
      const fs::path name = at->path().lexically_relative(target);
      const fs::path place = edit_->staged().path() / name;
      if (!kept.contains(name))
        at.disable_recursion_pending();
      else if (at->is_directory() && !at->is_symlink())
        fs::create_directory(place);
      else if (::link(at->path().c_str(), place.c_str()) != 0)
        fail_system(at->path());
    }
  }

  fs::path root_;
  std::map<fs::path, Entry> entries_;
  std::optional<FolderEdit> edit_;
  bool has_changes_ = false;
};

void FolderText::stage(c10::IntArrayRef positions, c10::ArrayRef<Object> items,
                       PendingList& pending) {
  if (source_.mode == MapMode::Guarded) fail_guarded("non-tensor data", folder());
  if (source_.mode == MapMode::Private) {
    is_detached_ = true;
    return;
  }
  const fs::path own = resolved(folder());
  const fs::path root = outermost_save(own);
  auto found =
      std::ranges::find(pending, root.native(), [](const auto& other) { return other->place(); });
  if (found == pending.end()) found = pending.insert(found, std::make_unique<FolderWrites>(root));
  static_cast<FolderWrites&>(**found).add(
      own, shared_from_this(),
      {map_.positions(positions), items.vec(), positions.empty() && map_.is_range()});
}

}  // namespace

void attach_text(const TensorDict& leaf, TextSource source) {
  NonTensorNode& text = as_non_tensor(leaf);
  if (!text.array().spans_its_cells()) text.set_array(text.array().with_own_cells());
  const Layout layout = text.array().layout();
  text.array().set_backing(
      std::make_shared<FolderText>(std::move(source), layout.sizes, CellMap(0, layout.numel())));
}

std::shared_ptr<TextBacking> folder_backing(const TextLink& link, const TensorDict& leaf) {
  const Json& given = link.description;
  TextSource source{.folder = link.path, .parent = status_above(link.path)};
  // Pickles of the first release name only the folder. They are of a whole leaf, and trust it.
  if (given.get("cells").is_null()) {
    const Layout own = as_non_tensor(leaf).array().layout();
    source.allow_pickle = !values_to_json(leaf);
    return std::make_shared<FolderText>(std::move(source), own.sizes, CellMap(0, own.numel()));
  }
  const std::string& mode = given.at("mode").text();
  source.mode = mode == "r+" ? MapMode::Shared : mode == "r" ? MapMode::Private : MapMode::Guarded;
  source.allow_pickle = given.at("allow_pickle").flag();
  // Skip the first read if the file is unchanged, or each chunk sent to a worker would read it all.
  if (const auto now = status_of(link.path / kMeta); version_of(now) == given.at("version").text())
    source.read = now;
  if (!given.get("witness").is_null()) {
    source.tensor_file = (link.path / given.at("witness").text()).lexically_normal();
    source.tensor_identity = identity_of(current_file(source.tensor_file));
  }
  return std::make_shared<FolderText>(std::move(source), sizes_from(given.at("shape")),
                                      CellMap(given.at("cells")));
}

}  // namespace tensorgrove::storage
