#pragma once

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::transforms {

struct VecNormOptions {
  double decay = 0.9999;
  /// The least variance for `vec_norm`, and the least standard deviation for `vec_norm_v2`.
  double eps = 1e-4;
  /// Use the statistics without updating them.
  bool is_frozen = false;
  /// For `vec_norm`: the shape of each key's statistics. By default, what follows the batch size.
  std::vector<c10::DimVector> shapes;
  /// For `vec_norm_v2`: if false, the statistics are kept in the data and restart each episode.
  bool stateful = true;
  /// For `vec_norm_v2`: pool the rows of a batch.
  bool reduce_batch_dims = false;
  /// Filled at first use, and then updated in place. Transforms that are given one share it.
  TensorDict statistics = make_node({});
  /// If the statistics are in shared memory: an int32 zero that is there too, used as their lock.
  Tensor spin_lock;
};

/// Normalises entries by running statistics. Only finite values count, and only in rows that were
/// really stepped or reset.
class VecNorm : public BorrowingTransform {
 public:
  /// In the entry's dtype.
  struct Moments {
    Tensor loc;
    Tensor scale;
    /// How many of their dimensions are rows of a batch.
    int64_t row_rank;
  };
  /// Throws if `key` has not been seen yet.
  virtual Moments moments(const Path& key) const = 0;
  /// Undoes the normalisation of the entries that `data` has.
  virtual TensorDict denormalise(TensorDict data) const = 0;
  /// A copy of the statistics in `source`, which may be sums or averages, as means and variances.
  virtual TensorDict as_moments(const TensorDict& source) const = 0;
  /// Writes the statistics in `source` into its own. Throws, and changes nothing, unless all fit.
  virtual void overwrite(const TensorDict& source) const = 0;
};

/// By statistics of the whole batch, in which old samples decay with each step.
std::shared_ptr<VecNorm> vec_norm(const TransformKeys& keys, VecNormOptions options = {});

/// By statistics that each row has for itself, in which old samples decay with each new one.
std::shared_ptr<VecNorm> vec_norm_v2(const TransformKeys& keys, VecNormOptions options = {});

}  // namespace tensorgrove::transforms
