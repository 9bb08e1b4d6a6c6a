#pragma once

#include <functional>

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/tables/arrow_abi.h"
#include "tensorgrove/tables/nulls.h"
#include "tensorgrove/tables/table.h"

/// Containers to and from Arrow's C stream interface. Numbers are shared, not copied.
namespace tensorgrove {

struct ArrowExport {
  /// Exports a column of objects other than text and none. If unset, such a column is an error.
  std::function<void(const Path&, const ObjectArray&, ArrowSchema&, ArrowArray&)> objects;
  /// Whether torch has put a tensor in shared memory.
  std::function<bool(const Tensor&)> is_shared;
};

/// A stream of one record batch, which the caller must release. It has a row for each element of
/// the batch and a column for each entry: a tensor with features is an `arrow.fixed_shape_tensor`,
/// a jagged one a list, and a container a struct. Contiguous CPU tensors are shared, except for
/// booleans, which Arrow packs, and floats that it lacks, which become float32. The stream keeps
/// their memory, even if a tensor moves on to other memory.
ArrowArrayStream to_arrow(const TensorDict& td, const ArrowExport& options = {});
ArrowArrayStream to_arrow(const Table& table, const ArrowExport& options = {});

struct ArrowImport {
  /// Whether a tensor may view the buffer at this address. Without it all are copied, since torch
  /// has no read-only tensors and Arrow does not tell which buffers can be written.
  std::function<bool(const void* buffer)> shares;
  /// What to do with nulls inside a row, such as in a list. `from_table` handles null rows.
  Nulls nulls = Nulls::Raise;
  /// Read lists that all have one length as a dense tensor.
  bool dense_lists = false;
  /// Converts an array of a type that `read_arrow` does not know, and may take over the two
  /// structs. If unset, such a column is an error.
  std::function<std::vector<Object>(const Path&, ArrowSchema&, ArrowArray&)> objects;
};

/// Reads and releases `stream`. `from_table` makes a container of the result. It reads what
/// `to_arrow` writes, dictionaries as their values, and dates and durations as nanoseconds. A
/// column in several chunks is copied. Without Python, lists give strided nested tensors.
Table read_arrow(ArrowArrayStream& stream, const ArrowImport& options = {});

namespace arrow {

/// Whether `buffer` is the memory of a tensor that `to_arrow` exported, and so is writable.
bool is_exported_tensor(const void* buffer);

/// Convert between Arrow's format strings and the dtypes that have the same memory layout.
std::optional<at::ScalarType> dtype_of(std::string_view format);
const char* format_of(at::ScalarType dtype);

inline constexpr std::string_view kExtensionName = "ARROW:extension:name";
inline constexpr std::string_view kExtensionMetadata = "ARROW:extension:metadata";
inline constexpr std::string_view kTensorExtension = "arrow.fixed_shape_tensor";

}  // namespace arrow
}  // namespace tensorgrove
