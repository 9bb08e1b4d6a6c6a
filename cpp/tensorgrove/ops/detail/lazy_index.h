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

  /// The part of the result, or of a value in its shape, that belongs to share `at`.
  Index part(size_t at) const;

  /// In row-major order of the grid.
  std::vector<Pick> picks;
  /// The dimensions of the result that run over the shares. They start at `place`.
  c10::DimVector grid;
  size_t place = 0;
  /// Whether each share's result has a dimension of size one at `place`. It is left in when
  /// tensors stand on both sides of it, since taking it out would move their dimensions.
  bool keeps_grid_dim = false;
};

/// The lazy branch of `index`. Members that are picked whole are shared, whatever the index.
TensorDict index_lazy(const TensorDict& td, IndexRef where);

/// `cells`, which are in row-major order, as stacks of stacks with the sizes `grid` from `place`
/// on.
TensorDict stack_grid(c10::ArrayRef<TensorDict> cells, c10::IntArrayRef grid, size_t place,
                      const Object& tag, const Name& name = {});

}  // namespace tensorgrove
