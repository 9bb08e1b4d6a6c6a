#pragma once

#include "tensorgrove/transforms/statistics.h"

namespace tensorgrove::transforms {

/// How a container holds the statistics of one entry.
class StatisticsLayout {
 public:
  enum class Kind : uint8_t {
    /// As they are, under "mean", "variance", "weight" and "like" and then the key.
    Moments,
    /// Sums of the values and of their squares, under the key followed by "_sum", "_ssq" and
    /// "_count". These and the next lose a variance that is small beside the mean's square.
    Sums,
    /// Moving averages of the same that began at zero, under "loc", "var" and "count" and the key.
    Averages,
    /// Mean, variance and count, under "_vecnorm_loc", "_vecnorm_var" and "_vecnorm_count" and
    /// the key.
    InData,
  };

  StatisticsLayout(Kind kind, const Path& key, const Decay& decay);

  c10::ArrayRef<Path> keys() const { return keys_; }
  bool is_in(const TensorDict& source) const {
    return source.defined() && source.contains(keys_.front());
  }
  /// The result may share the tensors of `source`.
  Statistics read(const TensorDict& source) const;
  /// Stores new tensors. Not for sums and averages, which only their owner makes.
  void insert(const TensorDict& target, const Statistics& statistics) const;
  /// Writes into the tensors that `target` has, whose shapes must fit.
  void overwrite(const TensorDict& target, const Statistics& statistics) const;

 private:
  using Parts = c10::SmallVector<Tensor, 4>;

  Parts parts_of(const TensorDict& source) const;
  /// The fraction of their true value that averages have after `count` samples.
  Tensor bias(const Tensor& count) const;

  Kind kind_;
  Decay decay_;
  std::vector<Path> keys_;
};

/// The dtype of the mean and the variance in the data, for an entry of `dtype`.
inline at::ScalarType dtype_in_data(at::ScalarType dtype) {
  return c10::promoteTypes(dtype, at::kFloat);
}

}  // namespace tensorgrove::transforms
