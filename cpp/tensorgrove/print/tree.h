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
  /// Whether `value` is only the first member's leaf, and represents the whole stack.
  bool is_first_of_stack = false;
  std::vector<PrintTree> children;
  /// For each member of a lazy stack, the entries that some other member lacks.
  std::vector<PrintTree> exclusive;

  /// The name of a container's class.
  std::string class_name() const;
};

/// Entries are sorted by key, unless `in_order`. The fields that are none come last.
PrintTree make_print_tree(const TensorDict& td, bool in_order = false);

}  // namespace tensorgrove
