#pragma once

#include <algorithm>
#include <vector>

#include "tensorgrove/core/key.h"
#include "tensorgrove/core/object.h"

namespace tensorgrove {

/// What a class of containers promises about its instances.
struct Schema {
  std::vector<Key> fields;
  /// The fields that printing leaves out.
  std::vector<Key> hidden;
  /// A tensorclass: it has no keys but its fields, and a field with no entry is none.
  bool closed = false;
  /// Non-tensor data that describes a batch whole, and so stays one value as the batch grows.
  bool is_metadata = false;

  bool has(const Key& key) const { return std::ranges::find(fields, key) != fields.end(); }
};

/// A tensorclass for a C++ program. Pass it as the tag of a Header.
Object make_tensorclass(std::string name, std::vector<Key> fields);

/// The schema of `tag` if that is a tensorclass, else null. Do not hold it across user code.
inline const Schema* tensorclass_of(const Object& tag) {
  const Schema* schema = tag.schema();
  return schema != nullptr && schema->closed ? schema : nullptr;
}

inline bool is_metadata(const Object& tag) {
  const Schema* schema = tag.schema();
  return schema != nullptr && schema->is_metadata;
}

}  // namespace tensorgrove
