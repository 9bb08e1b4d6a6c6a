#pragma once

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/leaf/selection.h"

/// Reading a leaf through a new arrangement of its batch dimensions.
namespace tensorgrove::leaf {

Tensor view(const Router& router, const Tensor& tensor, const BatchView& batch_view);
ObjectArray view(const ObjectArray& array, const BatchView& batch_view);

/// What `selection` picks: a view if it is basic, else a copy.
Tensor take(const Router& router, const Tensor& tensor, const Selection& selection);
ObjectArray take(const ObjectArray& array, const Selection& selection);

/// The cells of `array` that `selection` picks, as a contiguous tensor in the shape of the result.
Tensor positions(const ObjectArray& array, const Selection& selection);

/// Whether a reshape may copy when no view exists.
enum class Copying : uint8_t { IfNeeded, Never };

/// The leaf with its first `rank` dimensions reshaped to `batch`.
Tensor reshape(const Router& router, const Tensor& tensor, size_t rank, ShapeRef batch,
               Copying copying);
ObjectArray reshape(const ObjectArray& array, size_t rank, ShapeRef batch);

/// Views of consecutive pieces along `dim`, one for each of `pieces`. With a gradient they come
/// from one autograd node, since a node for each would make the backward pass quadratic.
std::vector<Tensor> cut(const Router& router, const Tensor& tensor, size_t dim,
                        c10::ArrayRef<BatchView> pieces);

/// A view for each position along `dim`.
std::vector<Tensor> unbind(const Router& router, const Tensor& tensor, size_t dim);

/// The pieces that `unbind` cuts a batch of size `batch` into.
std::vector<BatchView> positions_along(ShapeRef batch, size_t dim);

/// `tensor` with trailing dimensions of size one, so that it lines up with a leaf of rank `rank`.
Tensor aligned(const Router& router, const Tensor& tensor, int64_t rank);

/// The selection's tensors as ATen's index of a tensor on `device`, and as one for the host.
c10::List<std::optional<Tensor>> aten_indices(const Selection& selection, at::Device device);
Index host_indices(const Selection& selection);

}  // namespace tensorgrove::leaf
