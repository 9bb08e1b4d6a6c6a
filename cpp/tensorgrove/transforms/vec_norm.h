#pragma once

#include "tensorgrove/transforms/statistics_layout.h"
#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::transforms {

struct VecNormOptions {
  enum class Form : uint8_t {
    /// Over the whole batch. Samples decay with each update.
    Sums,
    /// Over the whole batch. Samples decay with each new sample.
    PooledAverages,
    /// For each row alone.
    Averages,
    /// The same, but they travel in the data, and start anew with each episode.
    AveragesInData,
  };

  Form form = Form::Sums;
  double decay = 0.9999;
  /// The least variance of sums, and the least deviation of averages.
  double eps = 1e-4;
  bool is_frozen = false;
  /// For sums, the shape of each key's statistics. By default, what follows the batch size.
  std::vector<c10::DimVector> shapes;
  /// Filled with moments at first use, and then changed in place. Sums or averages that it has
  /// already keep their layout.
  TensorDict statistics = make_node({});
  /// If the statistics are in shared memory, an int32 that is there too, by which processes take
  /// turns.
  Tensor turn;
};

/// Normalises entries by running statistics. Only finite values count, and only in rows that were
/// really stepped or reset.
class VecNorm final : public BorrowingTransform {
 public:
  VecNorm(const TransformKeys& keys, VecNormOptions options);

  /// In the entry's dtype.
  struct Moments {
    Tensor loc;
    Tensor scale;
    /// How many of their dimensions are rows of a batch.
    int64_t row_rank;
  };
  /// Throws if `key` has not been seen yet.
  Moments moments(const Path& key) const;
  /// Undoes the normalisation of the entries that `data` has.
  TensorDict denormalise(TensorDict data) const;

  /// New moments for the statistics that `source` has, in any layout.
  TensorDict as_moments(const TensorDict& source) const;
  /// Writes those of `source` into its own. Throws, and changes nothing, unless all fit.
  void overwrite(const TensorDict& source) const;

  TensorDict call(const Place& place, TensorDict data) override;
  TensorDict step(const Place& place, const TensorDict& input, TensorDict next) override;
  TensorDict reset(const Place& place, const TensorDict& input, TensorDict fresh) override;
  /// By the present statistics, which stay as they are.
  TensorDict replay(const Place& place, TensorDict rollout) override;
  void transform_specs(const Place& place, EnvSpecs& specs) override;
  void visit(Visitor visitor) const override { options_.statistics->visit_as_child(visitor); }

 private:
  using Form = VecNormOptions::Form;

  bool is_in_data() const { return options_.form == Form::AveragesInData; }
  bool is_by_row() const { return is_in_data() || options_.form == Form::Averages; }
  /// The layout in which `source` has the statistics of key number `at`, or null.
  const StatisticsLayout* layout_in(const TensorDict& source, size_t at) const;
  /// Undefined if there are none.
  Statistics read(const TensorDict& source, size_t at) const;
  /// A copy of its own. Throws if there are none.
  Statistics present(size_t at) const;
  Statistics blank(size_t at, const Tensor& value, size_t rank) const;
  Statistics updated(size_t at, const Statistics& old, const Tensor& samples,
                     const Tensor& rows) const;
  /// `statistics` for values of shape `sizes` in that batch. Throws if they would change the shape,
  /// or meet other rows than their own.
  Statistics fitted(size_t at, Statistics statistics, c10::IntArrayRef sizes,
                    c10::IntArrayRef batch) const;
  Tensor scale_of(const Statistics& statistics) const;
  Tensor normalised(const Statistics& statistics, const Tensor& wide, at::ScalarType dtype) const;
  void store(const TensorDict& data, size_t at, const Statistics& statistics) const;
  TensorDict normalise(const Place& place, const TensorDict& input, const TensorDict& data,
                       const Tensor& rows);

  TransformKeys keys_;
  VecNormOptions options_;
  Decay decay_;
  /// For each key, those that it may have. New statistics get the first.
  std::vector<std::vector<StatisticsLayout>> layouts_;
};

}  // namespace tensorgrove::transforms
