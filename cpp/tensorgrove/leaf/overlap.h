#pragma once

#include "tensorgrove/leaf/route.h"

/// Tensors whose elements may lie in the same places, such as two windows on one buffer.
namespace tensorgrove::leaf {

/// The bytes from the first element of a tensor to its last.
struct Span {
  /// Zero for CPU memory, where the bounds are addresses. Otherwise it identifies the storage, and
  /// the bounds are offsets in that.
  uintptr_t space = 0;
  uintptr_t begin = 0;
  uintptr_t end = 0;
  /// Whether the elements are known to fill the span, with no gaps and no overlap.
  bool is_dense = false;
};

/// The span of `tensor`. If its sizes are symbolic, that of its whole storage.
Span span_of(const Tensor& tensor);

/// False if the strides show that no two elements of `tensor` share a place.
bool may_overlap_itself(const Tensor& tensor);

/// For tensors whose spans intersect: false if the strides show that they share no element, as with
/// the columns of a matrix.
bool may_overlap(at::TensorList tensors);

/// Whether `values` agree wherever their `targets` overlap, so that all can be written.
bool can_hold_together(at::TensorList targets, at::TensorList values);

}  // namespace tensorgrove::leaf
