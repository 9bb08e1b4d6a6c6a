#pragma once

#include "tensorgrove/core/shape.h"

namespace tensorgrove::leaf {

/// A rearrangement of batch dimensions that needs no copy, worked out once for all leaves.
/// Integers, slices, squeeze, unsqueeze, permute and expand are all one of these.
struct BatchView {
  static constexpr int64_t kNew = -1;

  /// A dimension of the result.
  struct Dim {
    SymInt size;
    /// The source dimension that it runs along, or kNew.
    int64_t source = kNew;
    /// The step along the source; 0 repeats a dimension of size one.
    int64_t step = 1;
    /// Whether it covers only part of the source.
    bool sliced = false;
  };

  /// Starts with no result dimensions: add them with `keep`, or to `dims`. A source dimension that
  /// no result dimension runs along is indexed at its position in `starts`.
  explicit BatchView(ShapeRef source)
      : source(to_shape(source)), starts(source.size(), SymInt(0)) {}

  /// Adds the source's dimensions from `first` up to `last`, whole.
  void keep(size_t first, size_t last);

  Shape batch() const;
  Names names(const Names& source_names) const;
  /// Turns the layout of a leaf into that of its view. Returns false if the leaf does not start
  /// with the source's sizes, which happens when it was resized in place.
  bool apply(c10::IntArrayRef sizes, c10::IntArrayRef strides, int64_t offset, Layout& view) const;

  /// Whether new dimensions of non-tensor data count as listed (see `ObjectArray::listed`).
  bool lists_new_dims = false;
  Shape source;
  Shape starts;
  c10::SmallVector<Dim, 5> dims;
};

}  // namespace tensorgrove::leaf
