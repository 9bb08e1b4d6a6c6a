#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorgrove/core/node.h"

/// A text listing of a container's leaves, by which two processes find where theirs differ.
namespace tensorgrove {

/// A line of a manifest: a plain tensor with the data of a leaf or of a row, or non-tensor data.
struct ManifestItem {
  /// Its key as errors show it, with the member of each lazy stack on the way. It is unique.
  std::string label;
  Value value;
  /// What must agree besides dtype and shape, such as the lengths of jagged rows.
  std::string detail;
};

/// The leaves of `td`, sorted by key. They share its memory, and have no gradients. Throws for a
/// tensor that has no plain memory to send.
std::vector<ManifestItem> manifest_items(const char* op, const TensorDict& td);

/// One line for each item: its label, its type and its shape.
std::string manifest(c10::ArrayRef<ManifestItem> items);

/// A process, as errors name it, and the manifest of its container.
struct Peer {
  std::string_view name;
  std::string_view manifest;
};

enum class Labels : uint8_t { Same, Shared };

/// Throws for the first item that differs, or with `Labels::Same`, that one peer lacks. Dimensions
/// of size one are ignored, since they do not change the order of elements.
void check_agreement(const char* op, const Peer& first, const Peer& second,
                     Labels labels = Labels::Same);

}  // namespace tensorgrove
