#pragma once

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/walk.h"

/// Packing several leaves into one tensor, and unpacking them.
namespace tensorgrove {

using leaf::Joining;

/// How the leaves of a container lie in a packed tensor.
struct PackLayout {
  struct Leaf {
    Path path;
    /// Its shape after the batch dimensions.
    Shape features;
  };
  struct Nested {
    Path path;
    /// Its batch size after the root's.
    Shape batch;
    Object tag;
  };

  /// In the order of their columns.
  std::vector<Leaf> leaves;
  std::vector<Nested> nested;
  /// The dimension of the packed tensor that holds the columns, counted from the end.
  int64_t dim = -1;
  std::optional<at::Device> device;
  Object tag;
};

/// The layout of `td`, with leaves sorted by key. Throws if it holds non-tensor data.
PackLayout pack_layout(const TensorDict& td, int64_t dim = -1);
/// The features of all leaves, flattened and side by side. They must have one dtype and device.
Tensor pack(const TensorDict& td, const PackLayout& layout);
/// A container of views of `flat`, whose other dimensions become the batch.
TensorDict unpack(const Tensor& flat, const PackLayout& layout);

/// The tensors at `paths`, stacked or concatenated along one of their own dimensions.
Tensor join_tensors(const TensorDict& td, c10::ArrayRef<Path> paths, int64_t dim, Joining joining);
/// The same in place: the result goes under `out`, and unless `keep` the tensors are removed.
TensorDict join_tensors_(const TensorDict& td, c10::ArrayRef<Path> paths, const Path& out,
                         int64_t dim, Joining joining, bool keep = false);

}  // namespace tensorgrove
