#pragma once

#include "tensorgrove/ops/walk.h"

/// Padding. Tensors are padded with a number, and non-tensor data with none.
namespace tensorgrove {

/// `widths` holds what to add before and after the first batch dimension, then the second, and so
/// on. A negative width cuts.
TensorDict pad(const TensorDict& td, c10::IntArrayRef widths, const at::Scalar& value = 0);

enum class Side : uint8_t { Left, Right };

/// `tensor` padded on one side to the leading sizes `sizes`.
Tensor pad_to(const Tensor& tensor, c10::IntArrayRef sizes, const at::Scalar& value, Side side);

struct PadOptions {
  /// The dimension to pad, counted in each leaf, batch dimensions included.
  int64_t dim = 0;
  /// The value for the leaf at a key. By default zero.
  std::function<at::Scalar(const Path&)> value_of;
  Side side = Side::Right;
  /// Where to store a container with a mask of the real positions of each tensor.
  std::optional<Path> mask_key;
};

/// `parts`, each leaf padded to the longest of its key, and stacked.
TensorDict pad_sequence(c10::ArrayRef<TensorDict> parts, const PadOptions& options = {});

/// The inverse: a lazy stack of views. `masks` is a container of them, or one for all leaves.
TensorDict unpad_sequence(const TensorDict& padded, const Value& masks, int64_t dim = 0);

}  // namespace tensorgrove
