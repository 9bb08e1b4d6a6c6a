#include "tensorgrove/storage/text_parts.h"

#include <unistd.h>

#include <chrono>
#include <mutex>

#include "tensorgrove/storage/folder_edit.h"
#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/object_codec.h"

namespace tensorgrove::storage {
namespace {

/// From this many bytes on, rewriting a file takes longer than syncing a small one.
constexpr int64_t kLargeFile = int64_t{64} * 1024;
/// Each part has more than twice the cells of the next, so an entry never has this many.
constexpr size_t kMostParts = 64;

std::string json_name(int64_t number) { return std::to_string(number) + ".json"; }
std::string pickle_name(int64_t number) { return std::to_string(number) + ".pkl"; }

int64_t size_of(const fs::path& file) { return status_of(file).value_or(FileStatus()).size; }

void write_file(const fs::path& path, Bytes bytes) {
  File file = File::create(path);
  file.append(bytes);
  file.close();
}

void keep_file(const fs::path& file, const fs::path& staged) {
  if (::link(file.c_str(), staged.c_str()) != 0 && status_of(file)) fs::copy_file(file, staged);
}

/// The bytes of a part. They are all read before any is parsed, which leaves a busy writer little
/// time to remove a part.
class PartFiles {
 public:
  PartFiles(Tree& tree, const std::string& prefix, int64_t number, bool allow_pickle)
      : path_(tree.path() / prefix / json_name(number)),
        json_(tree.read(prefix + json_name(number), kMaxJsonBytes)) {
    const std::string pickled = prefix + pickle_name(number);
    if (tree.has(pickled)) pickle_ = read_pickle(tree, pickled, allow_pickle);
    // What was read stays valid if a later version drops it, so that is no reason to read again.
    if (auto* folder = dynamic_cast<Folder*>(&tree)) {
      folder->take_status(prefix + json_name(number));
      folder->take_status(pickled);
    }
  }

  ObjectArray values() const {
    return reading(path_, [&] { return values_in(Json::parse(json_)); });
  }

  void add_to(TextChange& change, int64_t cells) const {
    reading(path_, [&] {
      const Json part = Json::parse(json_);
      std::ranges::move(values_in(part).items(), std::back_inserter(change.items));
      for (const Json& position : part.at("_positions").items()) {
        if (position.count() >= cells) fail(ErrorKind::Value, "a position is out of range");
        change.positions.push_back(position.count());
      }
      if (change.positions.size() != change.items.size())
        fail(ErrorKind::Value, "it has not one value for each position");
    });
  }

 private:
  ObjectArray values_in(const Json& part) const {
    const Json& data = part.at("data");
    const Json& notes = part.get("_notes");
    const bool is_pickled = data.find<std::string>() != nullptr;
    if (is_pickled && pickle_.empty()) fail(ErrorKind::Value, "its pickle is missing");
    const Object lists = is_pickled ? codec().unpickle(pickle_) : object_from(data, notes);
    return as_non_tensor(stacked_values(lists, notes)).array();
  }

  fs::path path_;
  std::string json_;
  std::string pickle_;
};

/// `change` with only the last value for each cell.
TextChange without_repeats(const TextChange& change) {
  std::map<int64_t, const Object*> last;
  for (size_t at = 0; at < change.items.size(); ++at)
    last[change.positions[at]] = &change.items[at];
  TextChange distinct;
  for (const auto& [position, item] : last) {
    distinct.positions.push_back(position);
    distinct.items.push_back(*item);
  }
  return distinct;
}

struct Noted {
  std::mutex mutex;
  /// For each folder, whether its pickles may be read.
  std::map<fs::path, bool> folders;
};
Noted& noted = *new Noted;

void join_parts_in(const fs::path& path, bool allow_pickle) {
  const auto is_in_parts = [&] {
    const Folder folder(path, MapMode::Private);
    try {
      return size_of(folder.file(kMeta)) < kLargeFile && TextParts::are_in(read_meta(folder, ""));
    } catch (const std::runtime_error&) {
      return false;  // it was removed, or is no longer ours
    }
  };
  if (!is_in_parts()) return;
  FolderEdit edit(path);
  edit.require_lock("joining non-tensor data");
  if (!is_in_parts()) return;
  Folder folder(path, MapMode::Private);
  const TreePlan plan =
      plan_tree(read_tree(folder, "", {.allow_pickle = allow_pickle}).front().node, {});
  codec().blocking([&] {
    write_tree(plan, edit.staged().path());
    edit.staged().commit(names_in(edit.listing()));
  });
}

}  // namespace

Json read_outline(const Tree& tree, const std::string& prefix) {
  const auto* folder = dynamic_cast<const Folder*>(&tree);
  if (folder == nullptr || size_of(folder->file(prefix + kMeta)) < kLargeFile)
    return read_meta(tree, prefix);
  // We write the values last.
  constexpr std::string_view kStart = R"(,"data":[)";
  constexpr int64_t kHead = 4096;
  const File file = File::open(folder->file(prefix + kMeta));
  const int64_t size = file.status().size;
  const std::string head = file.read_at(0, std::min(kHead, size));
  const size_t start = head.find(kStart);
  if (start != std::string::npos && file.read_at(size - 2, 2) == "]}") {
    try {
      Json meta = Json::parse(head.substr(0, start + kStart.size()) + "]}");
      if (class_from(meta.at("_type")) == kStackType) return meta;
    } catch (const Error&) {
      return read_meta(tree, prefix);  // those were not the values, or the file is damaged
    }
  }
  return read_meta(tree, prefix);
}

TextParts::TextParts(const Json& meta, std::string prefix)
    : sizes_(sizes_from(meta.at("shape"))), prefix_(std::move(prefix)) {
  check_sizes("non-tensor data", to_shape(sizes_));
  const Json::Array& listed = meta.at("_parts").items();
  if (sizes_.empty() || listed.empty() || listed.size() > kMostParts)
    fail(ErrorKind::Value, "it must have a batch dimension, and 1 to ", kMostParts, " parts");
  constexpr int64_t kLimit = INT64_MAX / (2 * kMostParts);
  for (const Json& part : listed) {
    const Part own{.number = part.at("number").count(), .count = part.at("count").count()};
    if (own.number <= last() || own.number > kLimit || own.count > kLimit)
      fail(ErrorKind::Value, "its parts are out of order or out of range");
    parts_.push_back(own);
  }
}

std::optional<TextParts> TextParts::of_large(const Folder& folder, const std::string& prefix) {
  const Json meta = read_outline(folder, prefix);
  return reading(folder.path() / prefix / kMeta, [&]() -> std::optional<TextParts> {
    if (class_from(meta.at("_type")) != kStackType) return std::nullopt;
    const Json& version = meta.get("_format_version");
    if (version.find<Json::Number>() != nullptr) check_version(version, kPartsVersion);
    if (are_in(meta)) return TextParts(meta, prefix);
    const Json& shape = meta.get("_notes").get("shape");
    const int64_t size =
        size_of(folder.file(prefix + kMeta)) + size_of(folder.file(prefix + kStackPickle));
    if (shape.is_null() || shape.items().empty() || size < kLargeFile) return std::nullopt;
    check_sizes("non-tensor data", to_shape(sizes_from(shape)));
    return TextParts(sizes_from(shape), prefix);
  });
}

std::vector<std::string> TextParts::files() const {
  std::vector<std::string> names;
  for (const Part& part : parts_)
    names.insert(names.end(), {json_name(part.number), pickle_name(part.number)});
  return names;
}

TextChange TextParts::changes_after(int64_t known, Tree& tree, bool allow_pickle) const {
  // The newest first, since it is the first to be merged into another.
  std::vector<PartFiles> files;
  for (size_t past = parts_.size(); past > 1 && parts_[past - 1].number > known; --past)
    files.emplace_back(tree, prefix_, parts_[past - 1].number, allow_pickle);
  TextChange change;
  for (size_t at = files.size(); at-- > 0;)
    files[at].add_to(change, c10::multiply_integers(sizes_));
  return change;
}

TensorDict TextParts::read(Tree& tree, bool allow_pickle) const {
  TextChange change = changes_after(first(), tree, allow_pickle);
  const ObjectArray saved = PartFiles(tree, prefix_, first(), allow_pickle).values();
  const c10::IntArrayRef old = saved.layout().sizes;
  if (old.empty() || old[0] > sizes_[0] || old.slice(1) != c10::IntArrayRef(sizes_).slice(1))
    fail(ErrorKind::Value, "its first part has the shape ", old);
  std::vector<Object> items = saved.items();
  std::unordered_set<int64_t> added;
  for (const int64_t position : change.positions) {
    if (position >= std::ssize(items)) added.insert(position);
  }
  if (std::ssize(items) + std::ssize(added) != c10::multiply_integers(sizes_))
    fail(ErrorKind::Value, "its parts do not fill the shape ", c10::IntArrayRef(sizes_));
  items.resize(items.size() + added.size());
  for (size_t at = 0; at < change.items.size(); ++at)
    items[change.positions[at]] = std::move(change.items[at]);
  return non_tensor(ObjectArray(std::move(items), sizes_));
}

bool TextParts::has_room_for(size_t count) const {
  for (const Part& part : parts_) count += part.count;
  return std::cmp_less(2 * count, c10::multiply_integers(sizes_));
}

Json TextParts::stage(TextChange change, Folder& folder, const fs::path& staged,
                      bool& allow_pickle) {
  fs::create_directories(staged);
  const auto keep = [&](const std::string& name, const std::string& staged_name) {
    keep_file(folder.file(prefix_ + name), staged / staged_name);
  };
  const bool was_whole = parts_.empty();
  if (was_whole) {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    const int64_t number = std::chrono::duration_cast<std::chrono::microseconds>(now).count();
    parts_.push_back({.number = std::max<int64_t>(number, 1), .count = 0});
    keep(kMeta, json_name(first()));
    keep(kStackPickle, pickle_name(first()));
  }
  const int64_t number = last() + 1;
  // Merging parts of like sizes keeps them few, and writes each value again only a few times.
  size_t kept = parts_.size();
  for (int64_t count = std::ssize(change.items); kept > 1 && parts_[kept - 1].count <= 2 * count;)
    count += parts_[--kept].count;
  TextChange merged = changes_after(parts_[kept - 1].number, folder, allow_pickle);
  std::ranges::move(change.positions, std::back_inserter(merged.positions));
  std::ranges::move(change.items, std::back_inserter(merged.items));
  merged = without_repeats(merged);
  parts_.resize(kept);
  for (const std::string& name : was_whole ? std::vector<std::string>() : files()) keep(name, name);
  parts_.push_back({.number = number, .count = std::ssize(merged.items)});

  const TensorDict leaf = non_tensor(ObjectArray(std::move(merged.items), parts_.back().count));
  std::optional<Json> values = values_to_json(leaf);
  if (!values) {
    write_file(staged / pickle_name(number), codec().pickle(leaf));
    allow_pickle = true;
  }
  Json part;
  part.add("_positions", Json::Array(merged.positions.begin(), merged.positions.end()))
      .add("_notes", notes_on(leaf, values ? *values : Json()))
      .add("data", values ? *std::move(values) : Json(pickle_name(number)));
  write_file(staged / json_name(number), part.dump());

  Json::Array listed;
  for (const Part& own : parts_)
    listed.push_back(Json().add("number", own.number).add("count", own.count));
  return Json()
      .add("_type", format_class(kStackType))
      .add("_format_version", kPartsVersion)
      .add("shape", to_json(c10::IntArrayRef(sizes_)))
      .add("_parts", std::move(listed));
}

void note_text_parts(const fs::path& folder, bool allow_pickle) {
  const std::scoped_lock lock(noted.mutex);
  noted.folders[folder] |= allow_pickle;
}

void join_text_parts() {
  std::unique_lock lock(noted.mutex);
  const std::map<fs::path, bool> folders = std::exchange(noted.folders, {});
  lock.unlock();
  for (const auto& [folder, allow_pickle] : folders) {
    try {
      join_parts_in(folder, allow_pickle);
    } catch (const std::runtime_error& error) {
      TORCH_WARN(folder.native(), " stays in parts, which tensordict cannot read: ", error.what());
    }
  }
}

}  // namespace tensorgrove::storage
