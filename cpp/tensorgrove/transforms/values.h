#pragma once

#include "tensorgrove/transforms/transform.h"

/// Transforms of the values of entries.
namespace tensorgrove::transforms {

/// A setting that is a number, a tensor or not given. A tensor is shared, and may need a gradient.
struct Constant {
  Constant() = default;
  Constant(Tensor value) : tensor(std::move(value)) {}
  Constant(double value);

  Tensor tensor;
  /// Set only if it was given as a number.
  std::optional<double> number;
};

/// `x * scale + loc`, or with `standard_normal`, `(x - loc) / scale`. Inputs get the inverse.
/// Without `loc` and `scale` it gives specs, but throws on data.
TransformPtr observation_norm(const TransformKeys& keys, const Constant& loc, const Constant& scale,
                              bool standard_normal = false);
/// The same for rewards.
TransformPtr reward_scaling(const Constant& loc, const Constant& scale,
                            const TransformKeys& keys = {{"reward"}}, bool standard_normal = false);

/// Keeps outputs and inputs between two bounds, of which one may be `{}`.
TransformPtr clip_transform(const TransformKeys& keys, const Constant& low, const Constant& high);
/// The same for rewards.
TransformPtr reward_clipping(const Constant& low, const Constant& high,
                             const TransformKeys& keys = {{"reward"}});

/// Replaces outputs and inputs by -1, 0 or 1.
TransformPtr sign_transform(const TransformKeys& keys);

/// The sum over the last dimension, weighted if `weights` is defined.
TransformPtr linearise_rewards(const TransformKeys& keys, Tensor weights = {});

/// Casts outputs from `from` to `to`, and inputs back. With no keys, all that have that dtype.
TransformPtr dtype_cast_transform(at::ScalarType from, at::ScalarType to,
                                  const std::optional<TransformKeys>& keys = {});
inline TransformPtr double_to_float(const std::optional<TransformKeys>& keys = {}) {
  return dtype_cast_transform(at::kDouble, at::kFloat, keys);
}

/// The keys that `dtype_cast_transform` finds in an environment when it is given none.
TransformKeys keys_of_dtype(const EnvSpecs& specs, at::ScalarType dtype);

/// Moves outputs to `device`, and inputs back to the environment's device, or if it has none, to
/// `origin`. With no keys, it moves all entries.
TransformPtr device_cast_transform(at::Device device, std::optional<at::Device> origin = {},
                                   const TransformKeys& keys = {});

}  // namespace tensorgrove::transforms
