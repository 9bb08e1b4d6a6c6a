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
  /// Keyword arguments of the operator, such as `pin_memory`.
  c10::SmallVector<Keyword, 2> keywords;
  /// Give lazy stacks empty members, so that each can later take entries of any shape.
  bool empty_lazy = false;
};

/// "new_zeros", "new_ones", "new_empty" or "new_full", with another batch size. Non-tensor data
/// that has one value for the whole batch keeps it. Other non-tensor data becomes none.
TensorDict create(const char* name, const TensorDict& td, ShapeRef batch,
                  const Creation& creation = {});

/// Calls "zeros_like", "rand_like" or a similar operator on each tensor.
TensorDict create_like(const char* name, const TensorDict& td, const Creation& creation = {});

/// `td` with each tensor replaced by a copy of `data` in the same dtype and on the same device.
/// `data` is a tensor, whose shape becomes the batch size, or a container with the keys of `td`.
TensorDict new_tensor(const TensorDict& td, const Value& data, const Creation& creation = {});

// clang-format off
/// Each name is a function: `zeros_like(td)` and `new_zeros(td, {4, 2})`.
#define TENSORGROVE_LIKE(X) X(zeros_like) X(ones_like) X(empty_like) X(rand_like) X(randn_like)
#define TENSORGROVE_NEW(X) X(new_zeros) X(new_ones) X(new_empty)
#define TENSORGROVE_DEFINE(name) \
  inline TensorDict name(const TensorDict& td, const Creation& creation = {}) { return create_like(#name, td, creation); }
TENSORGROVE_LIKE(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE
#define TENSORGROVE_DEFINE(name) \
  inline TensorDict name(const TensorDict& td, ShapeRef batch, const Creation& creation = {}) { return create(#name, td, batch, creation); }
TENSORGROVE_NEW(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE
// clang-format on

inline TensorDict full_like(const TensorDict& td, const at::Scalar& value) {
  return create_like("full_like", td, {.fill = value});
}
inline TensorDict new_full(const TensorDict& td, ShapeRef batch, const at::Scalar& value) {
  return create("new_full", td, batch, {.fill = value});
}

}  // namespace tensorgrove
