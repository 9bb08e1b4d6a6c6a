#pragma once

#include "tensorgrove/transforms/transform.h"

/// Transforms of the values of entries.
namespace tensorgrove::transforms {

/// `x * scale + loc`, or with `standard_normal`, `(x - loc) / scale`. That is ObservationNorm and
/// RewardScaling. While `loc` is undefined it gives specs, but refuses data.
TransformPtr affine(std::string name, const TransformKeys& keys, const Tensor& loc,
                    const Tensor& scale, bool standard_normal = false);

/// ClipTransform and RewardClipping. One bound may be undefined.
TransformPtr clip(std::string name, const TransformKeys& keys, Tensor low, Tensor high);

TransformPtr sign(const TransformKeys& keys);

/// The sum over the last dimension, weighted if `weights` is defined.
TransformPtr linearise_rewards(const TransformKeys& keys, Tensor weights = {});

/// Outputs from dtype `from` to `to`, and inputs back. With no keys, all that have that dtype.
TransformPtr dtype_cast(at::ScalarType from, at::ScalarType to,
                        const std::optional<TransformKeys>& keys = {});

/// The keys that `dtype_cast` then takes in an environment.
TransformKeys keys_of_dtype(const EnvSpecs& specs, at::ScalarType dtype);

/// Outputs to `device`, and inputs back to the parent's, or else to `origin`. With no keys, all.
TransformPtr device_cast(at::Device device, std::optional<at::Device> origin = {},
                         const TransformKeys& keys = {});

}  // namespace tensorgrove::transforms
