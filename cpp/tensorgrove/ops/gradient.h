#pragma once

#include "tensorgrove/ops/walk.h"

namespace tensorgrove {

/// Each tensor's `.data`: the same memory, but autograd does not record writes to it.
TensorDict data(const TensorDict& td);

/// The gradient of each tensor that has one. Undefined if that leaves nothing.
TensorDict grad(const TensorDict& td);
/// Sets the gradients of the tensors that `gradients` has a key for. Undefined clears them all.
void set_grad(const TensorDict& td, const TensorDict& gradients);

/// Throws, and changes nothing, if a tensor cannot take the setting.
TensorDict requires_grad_(const TensorDict& td, bool required = true);
TensorDict zero_grad(const TensorDict& td, bool set_to_none = true);

/// What to give to `torch::autograd::backward`.
struct BackwardArguments {
  std::vector<Tensor> tensors;
  /// One for each tensor, or empty.
  std::vector<Tensor> gradients;
};

/// The tensors of `td` that require a gradient, and those under their keys in `gradient`, if that
/// is defined. Throws if there are none.
BackwardArguments backward_arguments(const TensorDict& td, const TensorDict& gradient = {});

/// `td` with its tensors replaced by `tensors`, in the order of `tensors_of`. An undefined one
/// leaves its entry out.
TensorDict with_tensors(const TensorDict& td, c10::ArrayRef<Tensor> tensors);

/// Detaches every tensor in place. Throws, and changes nothing, if one is a view.
TensorDict detach_(const TensorDict& td);

}  // namespace tensorgrove
