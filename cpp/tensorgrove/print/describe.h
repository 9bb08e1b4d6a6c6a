#pragma once

#include <string>

#include "tensorgrove/ops/walk.h"

/// Statistics and sizes of a container's leaves.
namespace tensorgrove {

/// One leaf. The leaves that the members of a lazy stack have under a key count as one.
struct LeafSummary {
  Path path;
  /// With kRagged where it varies.
  Shape shape;
  /// For a lazy stack, that of its first member. Non-tensor data has only a `type_name`.
  std::optional<at::ScalarType> dtype;
  std::string type_name;
  int64_t elements = 0;
  int64_t bytes = 0;
  /// Statistics of the elements that are not NaN, or of their magnitudes if complex. None if there
  /// are no such elements, or they cannot be read.
  std::optional<at::Scalar> min;
  std::optional<at::Scalar> max;
  std::optional<double> mean;
  int64_t nans = 0;
};

/// A summary of each leaf. It reads all the data.
std::vector<LeafSummary> describe(const TensorDict& td);

/// The summaries as a table of text, and of HTML.
std::string to_text(c10::ArrayRef<LeafSummary> summaries);
std::string to_html(c10::ArrayRef<LeafSummary> summaries);

enum class Repeats : uint8_t { Count, Skip };

/// The bytes of all tensors and their gradients, and the number of elements of all tensors.
int64_t count_bytes(const TensorDict& td, Repeats repeats = Repeats::Count);
int64_t count_elements(const TensorDict& td, Repeats repeats = Repeats::Count);

/// How many containers deep the deepest leaf is; 0 if none is nested.
size_t depth(const TensorDict& td);

/// The address of each tensor's first element, or of its storage. A lazy stack gives those of
/// each member, under its position.
TensorDict data_ptr(const TensorDict& td, bool of_storage = false);

}  // namespace tensorgrove
