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
  /// Keyword arguments of the operator, such as `dtype`, `correction` or `q`.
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

inline TensorDict all(const TensorDict& td, int64_t dim) {
  return reduce(td, {"all", Over::Dims, {dim}});
}
inline TensorDict any(const TensorDict& td, int64_t dim) {
  return reduce(td, {"any", Over::Dims, {dim}});
}

inline TensorDict logsumexp(const TensorDict& td, c10::IntArrayRef dims, bool keepdim = false) {
  return reduce(td, {"logsumexp", Over::Dims, c10::DimVector(dims), keepdim});
}
/// The Euclidean norm of each tensor.
inline TensorDict norm(const TensorDict& td) {
  return reduce(td, {.name = "norm", .keywords = {{.name = "p", .value = at::Scalar(2)}}});
}

// clang-format off
/// Each name is a function: `sum(td)`, `sum(td, 0)`, `sum(td, {0, 1})`, `sum(td, Over::Features)`.
#define TENSORGROVE_REDUCTIONS(X) \
  X(sum) X(nansum) X(prod) X(mean) X(nanmean) X(std) X(var) X(amin) X(amax)
#define TENSORGROVE_DEFINE(name) \
  inline TensorDict name(const TensorDict& td, Over over = Over::Everything) { return reduce(td, {#name, over}); } \
  inline TensorDict name(const TensorDict& td, c10::IntArrayRef dims, bool keepdim = false) { return reduce(td, {#name, Over::Dims, c10::DimVector(dims), keepdim}); }
TENSORGROVE_REDUCTIONS(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE

/// Each name is a function that gives values and indices along a batch dimension: `max(td, 0)`.
#define TENSORGROVE_EXTREMES(X) X(min) X(max)
#define TENSORGROVE_DEFINE(name) \
  inline Extremes name(const TensorDict& td, int64_t dim, bool keepdim = false) { return extremes(#name, td, dim, keepdim); } \
  inline Extremes cum##name(const TensorDict& td, int64_t dim) { return running_extremes("cum" #name, td, dim); }
TENSORGROVE_EXTREMES(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE
// clang-format on

}  // namespace tensorgrove
