#include "tensorgrove/storage/folder_format.h"

#include <array>

#include "tensorgrove/storage/json_schema.h"

namespace tensorgrove::storage {
namespace {

/// A list, which the peer skips, of the entries whose keys metadata uses for itself.
constexpr const char* kDisplaced = "_displaced";
constexpr std::array<std::string_view, 7> kReserved{
    "shape", "device", "_type", "_class", "_format_version", "_names", kDisplaced};

/// What the metadata of one node names, beside itself.
struct OwnFiles {
  OwnFiles(const Tree& tree, const std::string& place) {
    const Json meta = read_meta(tree, place);
    const std::string type = class_from(meta.at("_type"));
    const bool has_data = std::ranges::count(meta.members(), "data", &Json::Member::first) > 0;
    if (type == kDenseType) {
      add_entries(tree, place, meta);
    } else if (type == kValueType || type == kMetadataType) {
      // The peer pickles any field that JSON cannot hold.
      files.try_emplace(kValuePickle);
    } else if (type == kStackType && has_data && !meta.at("data").is_null()) {
      if (meta.at("data").find<std::string>() != nullptr) files.try_emplace(kStackPickle);
    } else if (type == kLazyType || type == kStackType) {
      add_members(tree, place, meta.get("_count"));
    } else if (type == kRowsType) {
      children.emplace_back("_source");
    } else {
      children.emplace_back("_tensordict");
      files.try_emplace(kValuePickle);
    }
  }

  void add_entries(const Tree& tree, const std::string& place, const Json& meta) {
    for (const auto& [key, record] : records_in(meta)) {
      const bool is_child = !record->get("type").is_null();
      std::string name = stored_name(tree, place, *key, is_child, true);
      if (is_child) {
        children.push_back(std::move(name));
        continue;
      }
      files[name + kTensorSuffix] = *record;
      if (is_ragged(*record)) files.try_emplace(name + kSizesSuffix);
    }
  }

  /// The peer states no count, and takes every numbered folder for a member.
  void add_members(const Tree& tree, const std::string& place, const Json& count) {
    const int64_t stated = count.is_null() ? INT64_MAX : count.count();
    for (int64_t at = 0; at < stated && tree.has(place + std::to_string(at) + "/" + kMeta); ++at)
      children.push_back(std::to_string(at));
    if (!count.is_null() && std::ssize(children) < stated) lacks_members = true;
  }

  Listing files;
  std::vector<std::string> children;
  bool lacks_members = false;
};

/// False if some metadata is damaged. What that would have listed is left out.
bool list_node(const Tree& tree, const std::string& place, size_t depth, Listing& listing) {
  if (depth > 3 * kMaxDepth || !listing.try_emplace(place + kMeta).second) return false;
  try {
    const OwnFiles own(tree, place);
    bool is_whole = !own.lacks_members;
    for (const auto& [name, record] : own.files) listing[place + name] = record;
    for (const std::string& name : own.children) {
      listing.try_emplace(place + name);
      is_whole = list_node(tree, place + name + "/", depth + 1, listing) && is_whole;
    }
    return is_whole;
  } catch (const Error&) {
    return false;
  }
}

/// Whether the metadata in `tree` leads to the folder `part`.
bool has_part(const Tree& tree, const fs::path& part) {
  if (!tree.has(kMeta) || !tree.has(part / kMeta)) return false;
  std::string place;
  try {
    for (const fs::path& name : part) {
      if (std::ranges::count(OwnFiles(tree, place).children, name.native()) == 0) return false;
      place += name.native() + "/";
    }
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}

bool is_safe_as_it_is(const std::string& key) {
  return stays_inside(key) && key.find_first_of("/\\") == std::string::npos;
}

}  // namespace

std::string file_name(const std::string& key, bool escapes) {
  if (!escapes) {
    if (is_safe_as_it_is(key)) return key;
    fail(ErrorKind::Value, "the key ", Path(key), " is no file name. Pass robust_key=True.");
  }
  if (key.empty()) return "%";
  constexpr std::string_view kEscaped = "/\\<>:\"|?*% \x7F";
  const bool is_dots = key == "." || key == "..";
  std::string name;
  for (const char letter : key) {
    const auto byte = static_cast<uint8_t>(letter);
    if (is_dots || byte < 0x20 || kEscaped.find(letter) != std::string_view::npos)
      name.append({'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]});
    else
      name += letter;
  }
  return name;
}

std::string stored_name(const Tree& tree, const std::string& place, const std::string& key,
                        bool is_child, bool escapes) {
  std::string name = file_name(key, escapes);
  if (name == key || !is_safe_as_it_is(key)) return name;
  const std::string ending = is_child ? std::string("/") + kMeta : kTensorSuffix;
  return !tree.has(place + name + ending) && tree.has(place + key + ending) ? key : name;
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

Json read_meta(const Tree& tree, const std::string& place) {
  const std::string text = tree.read(place + kMeta, kMaxJsonBytes);
  return reading(tree.path() / place / kMeta, [&] { return Json::parse(text); });
}

std::string find_place(const Tree& tree, const Path& path, bool escapes_keys) {
  std::string place;
  for (const Key& key : path) {
    const auto child = [&] {
      return place + stored_name(tree, place, key.text(), true, escapes_keys) + "/";
    };
    if (!tree.has(child() + kMeta) && tree.has(place + kFieldsPlace + kMeta)) place += kFieldsPlace;
    place = child();
    if (!tree.has(place + kMeta))
      fail(ErrorKind::Value, tree.path().native(), " holds no tensordict under ", path);
  }
  return place;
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
