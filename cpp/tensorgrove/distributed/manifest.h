#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorgrove/core/node.h"

/// What a container holds, written down so that two processes can find where they differ.
namespace tensorgrove {

/// A plain tensor that has the data of a leaf or of a part of one, or else non-tensor data.
struct Piece {
  /// Its key for messages, with the member of each lazy stack on the way. No two are the same.
  std::string label;
  Value value;
  /// What must agree besides dtype and shape, such as the lengths of jagged rows.
  std::string remark;
};

/// The pieces of `td` in the order of their keys, whatever the order of insertion. They share its
/// memory, and have no gradients. Throws for a tensor that has no memory of its own to send.
std::vector<Piece> pieces_of(const char* op, const TensorDict& td);

/// One line for each piece: its label, its type and its shape.
std::string manifest(c10::ArrayRef<Piece> pieces);

/// The manifest of a container, and what to call the process that holds it.
struct Party {
  std::string_view name;
  std::string_view manifest;
};

enum class Labels : uint8_t { Same, Shared };

/// Throws for the first piece that differs, or with `Labels::Same`, that one party lacks.
/// Dimensions of size one do not count, since they move no element.
void check_agreement(const char* op, const Party& first, const Party& second,
                     Labels labels = Labels::Same);

}  // namespace tensorgrove
