#pragma once

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/operands.h"

namespace tensorgrove {

using leaf::Comparison;

/// Boolean leaves from comparing those of `td` with `other`. Non-tensor data is compared with its
/// counterpart in a container, and else carried over. Throws if the keys differ.
TensorDict compare(const TensorDict& td, const Operand& other, Comparison comparison);

/// The same for two leaves of non-tensor data.
Tensor compare_objects(const TensorDict& left, const TensorDict& right, Comparison comparison);

/// The leaves of `td` where `condition` holds and those of `other` elsewhere. The condition spans
/// leading batch dimensions; a tensor `other` is broadcast against each leaf. If given, `pad`
/// replaces a tensor that one container lacks.
TensorDict where(const Tensor& condition, const TensorDict& td, const Operand& other,
                 const std::optional<at::Scalar>& pad = {});

/// `td` with `value` in every tensor where `mask`, which spans leading batch dimensions, holds.
TensorDict masked_fill(const TensorDict& td, const Tensor& mask, const at::Scalar& value);
TensorDict masked_fill_(const TensorDict& td, const Tensor& mask, const at::Scalar& value);

}  // namespace tensorgrove
