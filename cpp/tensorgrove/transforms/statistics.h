#pragma once

#include "tensorgrove/core/node.h"

namespace tensorgrove::transforms {

/// The weighted mean and variance of each element of an entry, in float64. An element whose weight
/// is zero has had no sample, and has mean 0 and variance 1.
struct Statistics {
  Tensor mean;
  Tensor variance;
  Tensor weight;
  /// Zeros that record the entry's dtype, and the shape of the rows that have their own statistics.
  Tensor like;
  /// The number of samples, where that is kept. Else undefined.
  Tensor count;

  bool defined() const { return mean.defined(); }
};

/// The exponential decay of the weights of old samples.
struct Decay {
  double factor;
  /// Whether the factor applies for each sample, as opposed to each update.
  bool is_by_sample;

  /// The weight of `count` samples that were added one by one, and the reverse.
  Tensor weight_of(const Tensor& count) const;
  Tensor count_of(const Tensor& weight) const;
};

Statistics blank_statistics(c10::IntArrayRef shape, Tensor like);

/// `statistics`, but blank in the elements that are not finite or have no weight.
Statistics usable_part(Statistics statistics);

/// `old` with the float64 `samples` added, whose leading dimensions beyond its own are pooled. It
/// leaves out those outside `rows`, if that is defined, and those whose square is not finite.
Statistics with_samples(const Statistics& old, const Tensor& samples, const Tensor& rows,
                        const Decay& decay);

/// How a container holds the statistics of one entry.
class StatisticsLayout {
 public:
  enum class Kind : uint8_t {
    /// As they are, under "mean", "variance", "weight" and "like" and then the key.
    Moments,
    /// Sums of the values and of their squares, under the key followed by "_sum", "_ssq" and
    /// "_count". Sums and Averages lose precision if the variance is small beside the squared mean.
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
  /// Stores new tensors. Only for Moments and InData: the other layouts come from the user.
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
