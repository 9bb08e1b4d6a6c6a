#include "tensorgrove/storage/layout.h"

#include <array>

#include "tensorgrove/storage/records.h"

namespace tensorgrove::storage {
namespace {

/// A list, which the peer skips, of the entries whose keys metadata uses for itself.
constexpr const char* kDisplaced = "_displaced";
constexpr std::array<std::string_view, 7> kReserved{
    "shape", "device", "_type", "_class", "_format_version", "_names", kDisplaced};

void list_node(const Tree& tree, const std::string& place, size_t depth, Listing& listing) {
  if (depth > 3 * kMaxDepth || !listing.try_emplace(place + kMeta).second) return;
  const auto list_child = [&](const std::string& name) {
    listing.try_emplace(place + name);
    list_node(tree, place + name + "/", depth + 1, listing);
  };
  try {
    const Json meta = read_meta(tree, place);
    if (class_from(meta.at("_type")) != kDenseType) {
      for (const char* name : {kValuePickle, kStackPickle}) listing.try_emplace(place + name);
      for (const char* name : {"_tensordict", "_source"}) {
        if (tree.has(place + name + "/" + kMeta)) list_child(name);
      }
      for (size_t at = 0; tree.has(place + std::to_string(at) + "/" + kMeta); ++at)
        list_child(std::to_string(at));
      return;
    }
    for (const auto& [key, record] : records_in(meta)) {
      const bool is_child = !record->get("type").is_null();
      const std::string name = stored_name(tree, place, *key, is_child, true);
      if (is_child) {
        list_child(name);
        continue;
      }
      listing[place + name + kTensorSuffix] = *record;
      if (is_ragged(*record)) listing.try_emplace(place + name + kSizesSuffix);
    }
  } catch (const Error&) {
    return;  // what damaged metadata would have listed is taken for someone else's
  }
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

Listing list_tree(const Tree& tree) {
  Listing listing;
  if (tree.has(kMeta)) list_node(tree, "", 0, listing);
  return listing;
}

FileNames names_in(const Listing& listing) {
  FileNames names;
  for (const auto& listed : listing) names.insert(listed.first);
  return names;
}

}  // namespace tensorgrove::storage
