#pragma once

#include "tensorgrove/core/node.h"

/// Operations that compare or group rows by the value of one entry.
namespace tensorgrove {

/// For each position of `td` along `dim`, whether its slice of the tensor at `path` is one of
/// those in `reference`.
Tensor isin(const TensorDict& td, const TensorDict& reference, const Path& path, int64_t dim = 0);

struct Distinct {
  TensorDict rows;
  /// For each original position, the index in `rows` of the row with the same value.
  Tensor inverse;
};

/// The first row for each value of the tensor at `path`, sorted by that value.
Distinct remove_duplicates(const TensorDict& td, const Path& path, int64_t dim = 0);

struct Groups {
  Tensor values;
  std::vector<TensorDict> groups;
};

/// The rows of `td` for each distinct row of `labels`, sorted by that. Rows keep their order.
Groups group_by(const TensorDict& td, const Tensor& labels);

}  // namespace tensorgrove
