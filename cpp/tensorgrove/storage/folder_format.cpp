#include "tensorgrove/storage/folder_format.h"

#include <array>

#include "tensorgrove/storage/json_schema.h"
#include "tensorgrove/storage/text_parts.h"

namespace tensorgrove::storage {
namespace {

/// Holds the records of entries whose keys are among `kReserved`. tensordict ignores it.
constexpr const char* kDisplaced = "_displaced";
constexpr std::array<std::string_view, 7> kReserved{
    "shape", "device", "_type", "_class", "_format_version", "_names", kDisplaced};

/// The files and subfolders that the metadata of one node refers to.
struct OwnFiles {
  OwnFiles(const Tree& tree, const std::string& prefix) {
    const Json meta = read_outline(tree, prefix);
    const std::string type = class_from(meta.at("_type"));
    const bool has_data = std::ranges::count(meta.members(), "data", &Json::Member::first) > 0;
    if (type == kDenseType) {
      add_entries(tree, prefix, meta);
    } else if (type == kValueType || type == kMetadataType) {
      // tensordict pickles any field that JSON cannot hold.
      files.try_emplace(kValuePickle);
    } else if (type == kStackType && TextParts::are_in(meta)) {
      for (const std::string& name : TextParts(meta, prefix).files()) files.try_emplace(name);
    } else if (type == kStackType && has_data && !meta.at("data").is_null()) {
      if (meta.at("data").find<std::string>() != nullptr) files.try_emplace(kStackPickle);
    } else if (type == kLazyType || type == kStackType) {
      add_members(tree, prefix, meta.get("_count"));
    } else if (type == kRowsType) {
      children.emplace_back("_source");
    } else {
      children.emplace_back("_tensordict");
      files.try_emplace(kValuePickle);
    }
  }

  void add_entries(const Tree& tree, const std::string& prefix, const Json& meta) {
    for (const auto& [key, record] : records_in(meta)) {
      const bool is_child = !record->get("type").is_null();
      std::string name = stored_name(tree, prefix, *key, is_child, true);
      if (is_child) {
        children.push_back(std::move(name));
        continue;
      }
      files[name + kTensorSuffix] = *record;
      if (is_ragged(*record)) files.try_emplace(name + kSizesSuffix);
    }
  }

  /// tensordict writes no `count`, and takes every numbered folder for a member.
  void add_members(const Tree& tree, const std::string& prefix, const Json& count) {
    const int64_t stated = count.is_null() ? INT64_MAX : count.count();
    for (int64_t at = 0; at < stated && tree.has(prefix + std::to_string(at) + "/" + kMeta); ++at)
      children.push_back(std::to_string(at));
    if (!count.is_null() && std::ssize(children) < stated) lacks_members = true;
  }

  Listing files;
  std::vector<std::string> children;
  bool lacks_members = false;
};

/// Adds a node's files to `listing`. Returns false if damaged metadata hid some of them.
bool list_node(const Tree& tree, const std::string& prefix, size_t depth, Listing& listing) {
  if (depth > 3 * kMaxDepth || !listing.try_emplace(prefix + kMeta).second) return false;
  try {
    const OwnFiles own(tree, prefix);
    bool is_whole = !own.lacks_members;
    for (const auto& [name, record] : own.files) listing[prefix + name] = record;
    for (const std::string& name : own.children) {
      listing.try_emplace(prefix + name);
      is_whole = list_node(tree, prefix + name + "/", depth + 1, listing) && is_whole;
    }
    return is_whole;
  } catch (const Error&) {
    return false;
  }
}

/// Whether the save in `tree` has a nested container in the subfolder `part`.
bool has_part(const Tree& tree, const fs::path& part) {
  if (!tree.has(kMeta) || !tree.has(part / kMeta)) return false;
  std::string prefix;
  try {
    for (const fs::path& name : part) {
      if (std::ranges::count(OwnFiles(tree, prefix).children, name.native()) == 0) return false;
      prefix += name.native() + "/";
    }
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}

bool is_safe_file_name(const std::string& key) {
  return stays_inside(key) && key.find_first_of("/\\") == std::string::npos;
}

}  // namespace

std::string file_name(const std::string& key, bool escapes) {
  if (!escapes) {
    if (is_safe_file_name(key)) return key;
    fail(ErrorKind::Value, "the key ", Path(key), " is no file name. Pass robust_key=True.");
  }
  if (key.empty()) return "%";
  constexpr std::string_view kEscaped = "/\\<>:\"|?*% \x7F";
  const bool is_dots = key == "." || key == "..";
  std::string name;
  for (const char character : key) {
    const auto byte = static_cast<uint8_t>(character);
    if (is_dots || byte < 0x20 || kEscaped.find(character) != std::string_view::npos)
      name.append({'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]});
    else
      name += character;
  }
  return name;
}

std::string stored_name(const Tree& tree, const std::string& prefix, const std::string& key,
                        bool is_child, bool escapes) {
  std::string name = file_name(key, escapes);
  if (name == key || !is_safe_file_name(key)) return name;
  const std::string ending = is_child ? std::string("/") + kMeta : kTensorSuffix;
  return !tree.has(prefix + name + ending) && tree.has(prefix + key + ending) ? key : name;
}

std::vector<std::pair<const std::string*, const Json*>> records_in(const Json& meta) {
  std::vector<std::pair<const std::string*, const Json*>> records;
  for (const auto& [key, record] : meta.members()) {
    if (record.find<Json::Members>() != nullptr) records.emplace_back(&key, &record);
  }
  const auto* displaced = meta.get(kDisplaced).find<Json::Array>();
  for (size_t at = 0; displaced != nullptr && at < std::min(displaced->size(), kReserved.size());
       ++at) {
    const Json& entry = (*displaced)[at];
    const int64_t position = std::min(entry.at("position").count(), std::ssize(records));
    records.emplace(records.begin() + position, &entry.at("key").text(), &entry);
  }
  return records;
}

void add_record(Json& meta, const std::string& key, Json record, size_t position) {
  if (std::ranges::count(kReserved, key) == 0) {
    meta.add(key, std::move(record));
    return;
  }
  Json::Array displaced =
      meta.get(kDisplaced).is_null() ? Json::Array() : meta.at(kDisplaced).items();
  displaced.push_back(record.put("key", key).put("position", position));
  meta.put(kDisplaced, std::move(displaced));
}

bool is_ragged(const Json& record) {
  return !record.get("is_nested").is_null() && record.at("is_nested").flag();
}

int64_t stated_bytes(const Json& record) {
  if (record.is_null() || is_ragged(record)) return -1;
  return byte_count(sizes_from(record.at("shape")), dtype_from(record.at("dtype")));
}

Json read_meta(const Tree& tree, const std::string& prefix) {
  const std::string text = tree.read(prefix + kMeta, kMaxJsonBytes);
  return reading(tree.path() / prefix / kMeta, [&] { return Json::parse(text); });
}

std::string find_prefix(const Tree& tree, const Path& path, bool escapes_keys) {
  std::string prefix;
  for (const Key& key : path) {
    const auto child = [&] {
      return prefix + stored_name(tree, prefix, key.text(), true, escapes_keys) + "/";
    };
    if (!tree.has(child() + kMeta) && tree.has(prefix + kFieldsPrefix + kMeta))
      prefix += kFieldsPrefix;
    prefix = child();
    if (!tree.has(prefix + kMeta))
      fail(ErrorKind::Value, tree.path().native(), " holds no tensordict under ", path);
  }
  return prefix;
}

Listing list_tree(const Tree& tree, bool* is_damaged) {
  Listing listing;
  const bool is_whole = !tree.has(kMeta) || list_node(tree, "", 0, listing);
  if (is_damaged != nullptr) *is_damaged = !is_whole;
  return listing;
}

fs::path outermost_save(const fs::path& folder) {
  fs::path outermost = folder;
  for (fs::path above = folder; above.has_relative_path();) {
    above = above.parent_path();
    if (has_part(Folder(above, MapMode::Private), folder.lexically_relative(above)) &&
        can_rename_between(above, folder))
      outermost = above;
  }
  return outermost;
}

FileNames names_in(const Listing& listing) {
  FileNames names;
  for (const auto& listed : listing) names.insert(listed.first);
  return names;
}

}  // namespace tensorgrove::storage
