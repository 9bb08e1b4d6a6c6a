#include "tensorgrove/leaf/route.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/storage/object_codec.h"
#include "tensorgrove/storage/text_backing.h"
#include "tensorgrove/storage/text_parts.h"
#include "tensorgrove/storage/tree_save.h"

namespace tensorgrove::storage {
namespace {

/// Checks that rows fit a stored container, and plans how its files grow to take them.
class Appender {
 public:
  Appender(const fs::path& folder, bool allow_pickle)
      : folder_(folder, MapMode::Shared), allow_pickle_(allow_pickle) {}

  /// The stored container. Large non-tensor data is not read: one marker stands for its values.
  TensorDict stored() {
    const auto stand_in = [&](const std::string& prefix) {
      std::optional<TextParts> parts = TextParts::of_large(folder_, prefix);
      if (!parts) return TensorDict();
      const Text& text =
          texts_.emplace_back(Text{.marker = Object(prefix), .parts = *std::move(parts)});
      return text.stand_in();
    };
    return read_tree(folder_, "", {.allow_pickle = allow_pickle_}, stand_in).front().node;
  }

  /// Stages the parts of `leaf` in `staged` if it is such a stand-in, and returns its metadata.
  std::optional<Json> stage_text(const TensorDict& leaf, const fs::path& staged,
                                 const fs::path& target) {
    Text* text = text_of(leaf);
    if (text == nullptr) return std::nullopt;
    bool allow_pickle = allow_pickle_;
    Json meta = text->parts.stage(std::move(text->added), folder_, staged, allow_pickle);
    note_text_parts(target, allow_pickle);
    return meta;
  }

  TensorDict grown(const TensorDict& stored, const TensorDict& rows, const Trail& trail) {
    if (stored->is_lazy())
      fail(ErrorKind::Type, "append_memmap: a lazy stack cannot grow: ", trail);
    if (stored->kind() != rows->kind() ||
        (Value(stored).is_nested() && class_name(stored) != class_name(rows)))
      fail(ErrorKind::Type, "append_memmap: the rows differ in kind or class at ", trail);
    Header header = stored->header;
    header.batch = joined(stored.batch_size(), rows.batch_size(), trail);
    if (stored->kind() == Node::Kind::NonTensor) {
      Text* text = text_of(stored);
      return text != nullptr ? grown_text(*text, rows, std::move(header))
                             : grown_objects(stored, rows, std::move(header));
    }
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

  /// Appends to the files. Readers ignore the new bytes until the metadata gives the new shapes.
  void write(const fs::path& scratch) const {
    codec().blocking([&] {
      for (const Extension& extension : extensions_) {
        if (fs::hard_link_count(extension.path) > 1) unshare(extension.path, scratch);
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

  /// Truncates the files to their old sizes.
  void undo() const {
    std::error_code ignored;
    for (const Extension& extension : extensions_)
      fs::resize_file(extension.path, extension.old_size, ignored);
  }

 private:
  struct Extension {
    TensorDict parent;
    Key key;
    fs::path path;
    int64_t offset;
    int64_t old_size;
    Content content;
    c10::DimVector sizes;
    at::ScalarType dtype;
  };

  struct Text {
    /// Its text is the entry's prefix.
    Object marker;
    TextParts parts;
    TextChange added;

    TensorDict stand_in() const {
      return non_tensor(
          ObjectArray(marker, parts.sizes()).listing(DimSet::first(parts.sizes().size())));
    }
  };

  Text* text_of(const TensorDict& leaf) {
    const Object front = as_non_tensor(leaf).front();
    const auto found =
        std::ranges::find_if(texts_, [&](const Text& text) { return text.marker.is(front); });
    return found != texts_.end() ? &*found : nullptr;
  }

  TensorDict grown_text(Text& text, const TensorDict& rows, Header header) {
    const ObjectArray added = as_non_tensor(rows).array();
    const int64_t count = added.layout().numel();
    if (count == 0 || !text.parts.has_room_for(count)) {
      const TensorDict whole =
          read_tree(folder_, text.marker.text(), {.allow_pickle = allow_pickle_}).front().node;
      return grown_objects(whole, rows, std::move(header));
    }
    text.added = {
        .positions = CellMap(c10::multiply_integers(text.parts.sizes()), count).positions(),
        .items = added.items()};
    text.parts.grow(added.layout().sizes[0]);
    return text.stand_in();
  }

  /// Replaces a hard link by a copy, since the other save that shares the file may append too.
  static void unshare(const fs::path& path, const fs::path& scratch) {
    fs::copy_file(path, scratch);
    sync(scratch);
    fs::rename(scratch, path);
  }

  static std::string class_name(const TensorDict& td) {
    return tensorclass_of(td->header.tag) != nullptr ? codec().name_of_class(td->header.tag) : "";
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
                           static_cast<int64_t>(old.nbytes()),
                           window_of(old)->region->status().size, std::move(content), pinned(shape),
                           old.scalar_type()});
  }

  Folder folder_;
  bool allow_pickle_;
  std::vector<Extension> extensions_;
  std::vector<Text> texts_;
};

}  // namespace

void append_memmap(const fs::path& path, const TensorDict& rows, bool allow_pickle) {
  if (fs::is_regular_file(path))
    fail(ErrorKind::Value, "append_memmap: ", path.native(),
         " is no folder, and an archive cannot grow");
  if (!fs::exists(path)) fail_system(path, std::errc::no_such_file_or_directory);
  FolderEdit edit(path);
  edit.require_lock("append_memmap");
  if (edit.is_nested())
    fail(ErrorKind::Value, "append_memmap: ", path.native(),
         " is a part of the save above it, and cannot grow alone. Append to that one.");
  Appender appender(edit.target(), allow_pickle);
  const TensorDict grown = appender.grown(appender.stored(), dense(rows), Trail());
  const auto stage_text = [&](const TensorDict& leaf, const std::string& prefix) {
    return appender.stage_text(leaf, edit.staged().path() / prefix,
                               (edit.target() / prefix).parent_path());
  };
  try {
    appender.write(edit.staged().path() / "copy");
    to_folder(grown, edit.target(), edit, {.copy_existing = true}, SaveKind::Save, stage_text);
  } catch (...) {
    if (!edit.staged().is_published()) appender.undo();
    throw;
  }
}

}  // namespace tensorgrove::storage
