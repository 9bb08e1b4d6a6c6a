#pragma once

#include "tensorgrove/ops/lazy.h"

namespace tensorgrove {

/// An index of a lazy stack, as an index for each member that it picks.
struct LazyIndex {
  struct Pick {
    TensorDict member;
    Index where;
  };

  LazyIndex(const Lazy& lazy, IndexRef where);

  /// The index of the part of the result, or of a value of its shape, that belongs to `picks[at]`.
  Index part(size_t at) const;

  /// The picked members, in row-major order of the grid.
  std::vector<Pick> picks;
  /// The sizes of the result's dimensions that run over the picks. They start at dimension `place`.
  c10::DimVector grid;
  size_t place = 0;
  /// Whether each pick's result keeps a dimension of size one at `place`. It does when there are
  /// index tensors on both sides of it: making them adjacent would move their dimensions.
  bool keeps_grid_dim = false;
};

/// The lazy branch of `index`. Members that are picked whole are shared, whatever the index.
TensorDict index_lazy(const TensorDict& td, IndexRef where);

/// A stand-in for a container, and the index that selects the same elements in it.
struct Picked {
  TensorDict td;
  Index where;
};
/// If `td` is a lazy stack or `path` leads into one, a stand-in whose stack has only the members
/// that `where` picks. So reaching into a few members does not cost more in a longer stack. Nothing
/// if no member would be left out, or if only the shape of the entry can tell which.
std::optional<Picked> only_picked(const TensorDict& td, PathRef path, IndexRef where);

/// Nested lazy stacks of `cells`, which are in row-major order. The stack dimensions have the sizes
/// `grid`, and start at dimension `place`.
TensorDict stack_grid(c10::ArrayRef<TensorDict> cells, c10::IntArrayRef grid, size_t place,
                      const Object& tag, const Name& name = {});

}  // namespace tensorgrove
