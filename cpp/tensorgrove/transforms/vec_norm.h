#pragma once

#include "tensorgrove/transforms/transform.h"

namespace tensorgrove::transforms {

struct VecNormOptions {
  enum class Form : uint8_t {
    /// Decaying sums over the whole batch, under the key followed by "_sum", "_ssq" and "_count".
    Sums,
    /// Moving averages over the whole batch, under "loc", "var" and "count" and then the key.
    PooledAverages,
    /// The same for each row alone.
    Averages,
    /// The same again, but they travel in the data, and start anew with each episode.
    AveragesInData,
  };

  Form form = Form::Sums;
  double decay = 0.9999;
  /// The least variance of sums, and the least deviation of averages.
  double eps = 1e-4;
  bool is_frozen = false;
  /// For sums, the shape of each key's statistics. By default, what follows the batch size.
  std::vector<c10::DimVector> shapes;
  /// Filled at first use, and then changed in place.
  TensorDict statistics = make_node({});
  /// If the statistics are in shared memory, an int32 that is there too, by which processes take
  /// turns.
  Tensor turn;
};

/// Normalises entries by running statistics. Only rows that were really stepped or reset count.
class VecNorm final : public Transform {
 public:
  VecNorm(const TransformKeys& keys, VecNormOptions options);

  struct Moments {
    Tensor loc;
    Tensor scale;
  };
  /// Throws if `key` has not been seen yet.
  Moments moments(const Path& key) const;

  TensorDict call(const Place& place, TensorDict data) override;
  TensorDict step(const Place& place, const TensorDict& input, TensorDict next) override;
  TensorDict reset(const Place& place, const TensorDict& input, TensorDict fresh) override;
  /// By the present statistics, which stay as they are.
  TensorDict replay(const Place& place, TensorDict rollout) override;
  void transform_specs(const Place& place, EnvSpecs& specs) override;

 private:
  using Form = VecNormOptions::Form;
  /// The first moment, the second and the count.
  using Triple = std::array<Tensor, 3>;

  std::array<Path, 3> keys_of_statistics(const Path& key) const;
  Triple read(const TensorDict& source, const Path& key) const;
  Triple blank(size_t at, const Tensor& value, size_t rank) const;
  Triple updated(const Triple& old, const Tensor& value, size_t rank, const Tensor& rows) const;
  Moments moments(const Triple& statistics) const;
  TensorDict normalise(const Place& place, const TensorDict& input, const TensorDict& data,
                       const Tensor& rows);

  TransformKeys keys_;
  VecNormOptions options_;
};

}  // namespace tensorgrove::transforms
