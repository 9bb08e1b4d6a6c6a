#pragma once

#include <string>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// The structure of a container, for printing. Making it copies and reads no tensor.
struct PrintTree {
  std::string key;
  /// The entry; for a lazy stack's leaf, that of its first member. Undefined for a field that is
  /// none.
  Value value;
  /// With kRagged where members differ.
  Shape shape;
  /// Whether `value` only stands in for a stack of such leaves.
  bool is_stand_in = false;
  std::vector<PrintTree> children;
  /// For each member of a lazy stack that has keys which others lack: those, under its position.
  std::vector<PrintTree> exclusive;

  /// The name of a container's class.
  std::string class_name() const;
};

/// Entries are sorted by key, unless `in_order`. The fields that are none come last.
PrintTree outline(const TensorDict& td, bool in_order = false);

/// torch's name for a dtype, abridged: "f32".
std::string short_dtype(at::ScalarType dtype);

}  // namespace tensorgrove
