#pragma once

#include "tensorgrove/core/node.h"

namespace tensorgrove::transforms {

/// The weighted mean and variance of each element of an entry, in float64. An element whose weight
/// is zero has had no sample, and has mean 0 and variance 1.
struct Statistics {
  Tensor mean;
  Tensor variance;
  Tensor weight;
  /// Zeros in the entry's dtype, in the shape of the rows that have statistics of their own.
  Tensor like;
  /// The number of samples, where that is kept. Else undefined.
  Tensor count;

  bool defined() const { return mean.defined(); }
};

/// How samples lose their weight.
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

}  // namespace tensorgrove::transforms
