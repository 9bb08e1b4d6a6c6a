// Text in a folder. A reader looks whether its file has changed, and a writer replaces the file.

#include <unistd.h>

#include "tensorgrove/storage/folder_edit.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/lease.h"
#include "tensorgrove/storage/text_backing.h"

namespace tensorgrove::storage {
namespace {

std::optional<FileStatus> status_above(const fs::path& folder) {
  return status_of(current_file(folder.parent_path() / kMeta));
}

/// The same on every host that mounts the file.
std::string version_of(const std::optional<FileStatus>& status) {
  return status ? c10::str(status->inode, " ", status->size, " ", status->modified) : "";
}

class FolderText final : public TextBacking, public std::enable_shared_from_this<FolderText> {
 public:
  /// `sizes` are those of all that the files hold.
  FolderText(FolderTie tie, c10::DimVector sizes, CellMap map)
      : tie_(std::move(tie)), sizes_(std::move(sizes)), map_(std::move(map)) {}

  const fs::path& folder() const { return tie_.folder; }
  MapMode mode() const override { return tie_.mode; }

  void refresh(const ObjectArray& cells) override {
    const int64_t now = lease_clock();
    if (is_detached_ || now < lease_end_) return;
    if (!tie_.read || status_of(folder() / kMeta) != tie_.read) reread(cells);
    lease_end_ = now + kLease;
  }

  void stage(c10::IntArrayRef positions, c10::ArrayRef<Object> items,
             PendingList& pending) override;

  std::optional<TextLink> link(const ObjectArray& view) override {
    if (is_detached_ || !is_of_this_save()) return {};
    Json description;
    description.add("kind", "folder")
        .add("mode", mode() == MapMode::Shared    ? "r+"
                     : mode() == MapMode::Private ? "r"
                                                  : "")
        .add("version", version_of(tie_.read))
        .add("allow_pickle", tie_.allow_pickle)
        .add("shape", to_json(c10::IntArrayRef(sizes_)))
        .add("cells", map_.of_view(view).to_json());
    // Relative, since JSON holds the names of keys, but not of every folder above them.
    if (!tie_.witness.empty())
      description.add("witness", tie_.witness.lexically_relative(folder()).native());
    return TextLink{.description = std::move(description), .path = folder()};
  }

  /// Whether the folder still holds the rows that this was read with: nothing has saved it, or
  /// the save kept its tensors' files, as an append does.
  bool is_of_this_save() const {
    if (status_above(folder()) == tie_.parent) return true;
    return !tie_.witness_identity.empty() &&
           identity_of(current_file(tie_.witness)) == tie_.witness_identity;
  }

  /// What the files hold, which may have gained rows. Undefined if it is of another form.
  TensorDict stored(Folder& files) const {
    const TensorDict leaf = read_tree(files, "", {.allow_pickle = tie_.allow_pickle}).front().node;
    if (leaf->kind() != Node::Kind::NonTensor) return {};
    // The peer stores one value with no shape.
    if (leaf.dim() == 0 && !sizes_.empty())
      return non_tensor(as_non_tensor(leaf).front(),
                        {.batch = to_shape(sizes_), .tag = leaf->header.tag});
    const c10::DimVector sizes = pinned(leaf.batch_size());
    const bool fits =
        sizes.size() == sizes_.size() &&
        (sizes.empty() ||
         (sizes[0] >= sizes_[0] && std::equal(sizes.begin() + 1, sizes.end(), sizes_.begin() + 1)));
    return fits ? leaf : TensorDict();
  }

  /// Notes that the files are those of `status`, and differ from those of `before` by own writes.
  void note_written(const std::optional<FileStatus>& before,
                    const std::optional<FileStatus>& status) {
    if (tie_.read == before) tie_.read = status;
  }

  /// It may read what it wrote.
  void trust_pickles() { tie_.allow_pickle = true; }

 private:
  void reread(const ObjectArray& cells) {
    if (status_of(current_file(folder() / kMeta)) == tie_.read) return;
    std::optional<FileStatus> status;
    const TensorDict leaf =
        read_one_version(current_file(folder()), MapMode::Private, [&](Folder& files) {
          if (!is_of_this_save() || !files.has(kMeta)) return TensorDict();
          TensorDict found = stored(files);
          status = files.take_status(kMeta);
          return is_of_this_save() ? found : TensorDict();
        });
    // Otherwise it keeps the old text, as its tensors keep the old files.
    if (!leaf.defined()) return;
    tie_.read = status;
    const NonTensorNode& text = as_non_tensor(leaf);
    if (!text.is_stack()) return cells.fill(text.front());
    const std::vector<Object> items = text.array().read(map_.positions());
    const auto is_same = [&](const Object& item) {
      return item.type_name() == "str" && item.equals(items.front());
    };
    // One value stays one value.
    if (!items.empty() && cells.is_uniform_here() && std::ranges::all_of(items, is_same))
      return cells.fill(items.front());
    cells.write(cells.positions(), items);
  }

  FolderTie tie_;
  c10::DimVector sizes_;
  CellMap map_;
  int64_t lease_end_ = 0;
  /// A private copy stops following its files at its first write, as a mapped page does.
  bool is_detached_ = false;
};

/// The writes of one call to the text of one save. The files are read again during the writer's
/// turn, so that processes which write different rows keep each other's.
class FolderWrites final : public PendingWrites {
 public:
  struct Write {
    /// Among all that the files hold.
    std::vector<int64_t> positions;
    std::vector<Object> items;
    /// Whether one value is to stand for all of the writer's cells.
    bool is_fill;
  };

  explicit FolderWrites(fs::path root) : root_(std::move(root)) {}

  std::string place() const override { return root_; }

  void add(const fs::path& folder, std::shared_ptr<FolderText> text, Write write) {
    Entry& entry = entries_[folder];
    entry.texts.push_back(std::move(text));
    entry.writes.push_back(std::move(write));
  }

  /// Several entries change in one step, with the folder that holds them all.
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
      if (!write_entry(folder, entry, edit_->staged().path() / place)) continue;
      for (const char* name : {kMeta, kValuePickle, kStackPickle}) kept.erase(place / name);
      has_changes_ = true;
    }
    if (has_changes_) language().blocking([&] { link_files(kept); });
  }

  void commit() override {
    if (!has_changes_) return;
    language().blocking(
        [&] { edit_->staged().publish(names_in(edit_->listing()), Durability::Ordered); });
  }

  void finish() override {
    if (!has_changes_) return;
    language().blocking([&] { edit_->staged().finish(Durability::Ordered); });
    for (const auto& [folder, entry] : entries_) {
      // Two copies of one entry each need the other's writes.
      if (entry.texts.size() == 1)
        entry.texts[0]->note_written(entry.before, status_of(folder / kMeta));
    }
  }

 private:
  struct Entry {
    std::vector<std::shared_ptr<FolderText>> texts;
    std::vector<Write> writes;
    std::optional<FileStatus> before;
  };

  [[noreturn]] static void fail_replaced(const fs::path& folder) {
    fail(ErrorKind::Runtime, "cannot write to ", folder.native(),
         ": its container was saved again, moved or removed. Load it again.");
  }

  void check_current() const {
    for (const auto& [folder, entry] : entries_) {
      if (!std::ranges::all_of(entry.texts, &FolderText::is_of_this_save)) fail_replaced(folder);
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

  /// Stages the entry's new files, unless they would be the same. Returns whether it did.
  static bool write_entry(const fs::path& folder, Entry& entry, const fs::path& staged) {
    Folder files(folder, MapMode::Private);
    const TensorDict old = files.has(kMeta) ? entry.texts[0]->stored(files) : TensorDict();
    if (!old.defined()) fail_replaced(folder);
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
    const TreePlan plan = plan_tree(non_tensor(array, {.tag = old->header.tag}), {});
    language().blocking([&] { write_tree(plan, staged); });
    if (plan.pieces.size() > 1) std::ranges::for_each(entry.texts, &FolderText::trust_pickles);
    return true;
  }

  /// Links the files that stay into the stage. A copy would cut their mappings off.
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
  if (tie_.mode == MapMode::Guarded) fail_guarded("non-tensor data", folder());
  if (tie_.mode == MapMode::Private) {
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

void tie_leaf(const TensorDict& leaf, FolderTie tie) {
  NonTensorNode& text = as_non_tensor(leaf);
  if (!text.array().spans_its_cells()) text.set_array(text.array().with_own_cells());
  const Layout layout = text.array().layout();
  text.array().set_backing(
      std::make_shared<FolderText>(std::move(tie), layout.sizes, CellMap(0, layout.numel())));
}

std::shared_ptr<TextBacking> folder_backing(const TextLink& link, const TensorDict& leaf) {
  const Json& given = link.description;
  FolderTie tie{.folder = link.path, .parent = status_above(link.path)};
  // The first release's pickles name only the folder, of a whole leaf whose objects were trusted.
  if (given.get("cells").is_null()) {
    const Layout own = as_non_tensor(leaf).array().layout();
    tie.allow_pickle = !values_to_json(leaf);
    return std::make_shared<FolderText>(std::move(tie), own.sizes, CellMap(0, own.numel()));
  }
  const std::string& mode = given.at("mode").text();
  tie.mode = mode == "r+" ? MapMode::Shared : mode == "r" ? MapMode::Private : MapMode::Guarded;
  tie.allow_pickle = given.at("allow_pickle").flag();
  // Otherwise each small part that is sent would read all the text again.
  if (const auto now = status_of(link.path / kMeta); version_of(now) == given.at("version").text())
    tie.read = now;
  if (!given.get("witness").is_null()) {
    tie.witness = (link.path / given.at("witness").text()).lexically_normal();
    tie.witness_identity = identity_of(current_file(tie.witness));
  }
  return std::make_shared<FolderText>(std::move(tie), sizes_from(given.at("shape")),
                                      CellMap(given.at("cells")));
}

}  // namespace tensorgrove::storage
