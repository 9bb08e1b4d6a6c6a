#pragma once

#include <ATen/core/DimVector.h>
#include <ATen/core/functional.h>
#include <c10/core/ScalarType.h>
#include <c10/core/SymIntArrayRef.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tensorgrove/core/error.h"

namespace tensorgrove {

using c10::SymInt;

/// A batch size. Its sizes are symbolic while torch traces a program.
using Shape = c10::SymDimVector;
using ShapeRef = c10::SymIntArrayRef;

/// The size of a dimension along which the members of a lazy stack, or jagged rows, differ.
inline constexpr int64_t kRagged = -1;

inline bool is_ragged(const SymInt& size) { return size.maybe_as_int() == kRagged; }
inline bool is_ragged(ShapeRef shape) {
  return std::ranges::any_of(shape, [](const SymInt& size) { return is_ragged(size); });
}

/// `a == b`, without the call into torch that only symbolic sizes need.
inline bool same_size(const SymInt& a, const SymInt& b) {
  if (a.is_heap_allocated() || b.is_heap_allocated()) [[unlikely]]
    return a == b;
  return a.as_int_unchecked() == b.as_int_unchecked();
}

inline bool starts_with(ShapeRef shape, ShapeRef prefix) {
  return shape.size() >= prefix.size() &&
         std::equal(prefix.begin(), prefix.end(), shape.begin(), same_size);
}

inline bool same_shape(ShapeRef a, ShapeRef b) { return a.size() == b.size() && starts_with(a, b); }

inline Shape to_shape(ShapeRef sizes) { return {sizes.begin(), sizes.end()}; }
inline Shape to_shape(c10::IntArrayRef sizes) { return {sizes.begin(), sizes.end()}; }

/// `head` followed by `tail`.
inline Shape concat(ShapeRef head, ShapeRef tail) {
  Shape shape = to_shape(head);
  shape.append(tail.begin(), tail.end());
  return shape;
}

/// `shape` without its dimension `dim`.
inline Shape without_dim(ShapeRef shape, size_t dim) {
  return concat(shape.slice(0, dim), shape.slice(dim + 1));
}

/// The sizes as plain integers, or nothing if one is symbolic.
inline std::optional<c10::IntArrayRef> concrete(ShapeRef shape) {
  return c10::asIntArrayRefSlowOpt(shape);
}

/// The sizes as plain integers. A tracer specialises symbolic sizes to their current values.
c10::DimVector pinned(ShapeRef shape);

/// The product of the sizes. Throws if it overflows.
SymInt numel(ShapeRef shape);

/// Throws unless every size is non-negative and their product fits.
void check_sizes(const char* op, ShapeRef shape);

/// Whether a tensor of shape `from` can be assigned to one of shape `to`.
bool broadcasts_to(ShapeRef from, ShapeRef to);

/// `dim` counted from the front. Throws unless it names one of `rank` dimensions.
size_t wrap_dim(const char* op, int64_t dim, size_t rank, ErrorKind kind = ErrorKind::Index);

/// torch's name for a dtype: "float32".
std::string dtype_name(c10::ScalarType dtype);

using Name = std::optional<std::string>;

/// The names of batch dimensions. Immutable; nothing is allocated when no dimension has a name.
class Names {
 public:
  Names() = default;
  /// Throws if a name appears twice.
  explicit Names(std::vector<Name> names);

  bool empty() const { return names_ == nullptr; }
  /// The name of `dim`; none if it is unnamed or out of range.
  Name operator[](size_t dim) const;
  /// One item for each of the first `rank` dimensions.
  std::vector<Name> list(size_t rank) const;
  /// These names with the first `old_rank` replaced by the `new_rank` names of `head`.
  Names with_head(size_t old_rank, const Names& head, size_t new_rank) const;
  /// These names with a dimension added before `dim`, or with that one removed.
  Names with_dim(size_t dim, Name name) const;
  Names without_dim(size_t dim) const;
  /// Whether the first `rank` names are those of `other`.
  bool agrees(const Names& other, size_t rank) const {
    return names_ == other.names_ || list(rank) == other.list(rank);
  }

 private:
  std::shared_ptr<const std::vector<Name>> names_;
};

/// Where the elements of an array lie in its storage, counted in elements.
struct Layout {
  c10::DimVector sizes;
  c10::DimVector strides;
  int64_t offset = 0;

  static Layout contiguous(c10::IntArrayRef sizes);
  /// The number of elements in one block of the dimensions from `dim` on.
  int64_t numel(size_t dim = 0) const;
  /// Whether each such block is one run of memory, in row-major order.
  bool is_contiguous(size_t dim = 0) const;
  /// Whether broadcasting has made several elements share a place.
  bool overlaps_itself() const;
};

}  // namespace tensorgrove
