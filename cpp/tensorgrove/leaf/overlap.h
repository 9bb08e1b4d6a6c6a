#pragma once

#include "tensorgrove/leaf/route.h"

/// Tensors whose elements may lie in the same places, such as two windows on one buffer.
namespace tensorgrove::leaf {

/// The bytes from the first element of a tensor to its last.
struct Span {
  /// Zero for CPU memory, where the bounds are addresses. Else the identity of the storage.
  uintptr_t space = 0;
  uintptr_t begin = 0;
  uintptr_t end = 0;
  /// Whether the elements are known to fill it, each in a place of its own.
  bool is_dense = false;
};

/// All of the storage, if the sizes are symbolic.
Span span_of(const Tensor& tensor);

/// False if the strides show that no two elements of `tensor` share a place.
bool may_overlap_itself(const Tensor& tensor);

/// False if the strides show that `tensors`, whose spans meet, are interleaved as columns are.
bool may_overlap(at::TensorList tensors);

/// Whether each of `targets` would hold its `values` after all had been written.
bool can_hold_together(at::TensorList targets, at::TensorList values);

}  // namespace tensorgrove::leaf
