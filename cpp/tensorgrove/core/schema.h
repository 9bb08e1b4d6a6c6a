#pragma once

#include <algorithm>
#include <vector>

#include "tensorgrove/core/key.h"
#include "tensorgrove/core/object.h"

namespace tensorgrove {

/// The fields and rules of a class of containers.
struct Schema {
  std::vector<Key> fields;
  /// The fields that printing leaves out.
  std::vector<Key> hidden;
  /// True for a tensorclass: only fields may be keys, and a field with no entry reads as none.
  bool closed = false;
  /// True for non-tensor data that describes the whole batch, and stays one value when stacked.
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
