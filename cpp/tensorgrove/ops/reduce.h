#pragma once

#include "tensorgrove/core/host.h"
#include "tensorgrove/core/node.h"

/// Reductions, by the names of torch's operators: "sum", "mean", "amax", "quantile" and so on.
/// Non-tensor data is kept if it has one value along the reduced dimensions, and else left out.
namespace tensorgrove {

enum class Over : uint8_t {
  /// All dimensions of each leaf.
  Everything,
  /// The batch dimensions in `dims`.
  Dims,
  /// The dimensions after the batch.
  Features,
};

struct Reduction {
  const char* name;
  Over over = Over::Everything;
  c10::DimVector dims;
  bool keepdim = false;
  /// For the operator, such as `dtype`, `correction` or `q`.
  c10::SmallVector<Keyword, 2> keywords;
};

/// Each leaf reduced on its own.
TensorDict reduce(const TensorDict& td, const Reduction& reduction);
/// All leaves reduced as one tensor. Along batch dimensions, they are concatenated on the first.
Tensors reduce_together(const TensorDict& td, const Reduction& reduction);

/// All leaves concatenated along a batch dimension.
Tensor cat_leaves(const char* op, const TensorDict& td, int64_t dim);

struct Extremes {
  TensorDict values;
  TensorDict indices;
};

/// "min" or "max" along a batch dimension, with where each was found.
Extremes extremes(const char* name, const TensorDict& td, int64_t dim, bool keepdim = false);
/// The same for "cummin" or "cummax".
Extremes running_extremes(const char* name, const TensorDict& td, int64_t dim);

TensorDict softmax(const TensorDict& td, int64_t dim, std::optional<at::ScalarType> dtype = {});

/// Whether every element of every tensor is non-zero. Non-tensor data does not count.
bool all(const TensorDict& td);
/// Whether some element of some tensor is non-zero.
bool any(const TensorDict& td);

inline TensorDict sum(const TensorDict& td) { return reduce(td, {.name = "sum"}); }
inline TensorDict mean(const TensorDict& td) { return reduce(td, {.name = "mean"}); }
inline TensorDict sum(const TensorDict& td, int64_t dim) {
  return reduce(td, {.name = "sum", .over = Over::Dims, .dims = {dim}});
}
inline TensorDict mean(const TensorDict& td, int64_t dim) {
  return reduce(td, {.name = "mean", .over = Over::Dims, .dims = {dim}});
}
inline TensorDict all(const TensorDict& td, int64_t dim) {
  return reduce(td, {.name = "all", .over = Over::Dims, .dims = {dim}});
}
inline TensorDict any(const TensorDict& td, int64_t dim) {
  return reduce(td, {.name = "any", .over = Over::Dims, .dims = {dim}});
}

}  // namespace tensorgrove
