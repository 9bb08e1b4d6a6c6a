#pragma once

#include "tensorgrove/core/host.h"
#include "tensorgrove/core/node.h"

/// New containers with the keys, dtypes and feature shapes of another.
namespace tensorgrove {

struct Creation {
  /// For "new_full" and "full_like".
  std::optional<at::Scalar> fill;
  std::optional<at::ScalarType> dtype;
  std::optional<at::Device> device;
  bool requires_grad = false;
  /// For the operator, such as `pin_memory`.
  c10::SmallVector<Keyword, 2> keywords;
  /// Make lazy stacks of empty members, to be filled with whatever comes.
  bool empty_lazy = false;
};

/// "new_zeros", "new_ones", "new_empty" or "new_full", with another batch size. Non-tensor data
/// that is one value keeps it, and other becomes none.
TensorDict create(const char* name, const TensorDict& td, ShapeRef batch,
                  const Creation& creation = {});

/// "zeros_like", "rand_like" or another of the kind, of each tensor.
TensorDict create_like(const char* name, const TensorDict& td, const Creation& creation = {});

/// A copy of `data` in each tensor's place and dtype. `data` is a tensor, whose shape becomes the
/// batch size, or a container with the keys of `td`.
TensorDict new_tensor(const TensorDict& td, const Value& data, const Creation& creation = {});

inline TensorDict new_zeros(const TensorDict& td, ShapeRef batch) {
  return create("new_zeros", td, batch);
}
inline TensorDict zeros_like(const TensorDict& td) { return create_like("zeros_like", td); }
inline TensorDict ones_like(const TensorDict& td) { return create_like("ones_like", td); }

}  // namespace tensorgrove
