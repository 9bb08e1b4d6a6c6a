#pragma once

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/leaf/route.h"

/// Operations that make a new leaf.
namespace tensorgrove::leaf {

/// Where a tensor should end up. What is not given stays as it is.
struct Destination {
  std::optional<at::Device> device;
  std::optional<at::ScalarType> dtype;
  bool non_blocking = false;
  /// For tensors that have the rank which the format is for.
  std::optional<at::MemoryFormat> memory_format;
};

Tensor clone(const Router& router, const Tensor& tensor);
Tensor contiguous(const Router& router, const Tensor& tensor);
Tensor detach(const Router& router, const Tensor& tensor);
/// `tensor` moved or cast; `tensor` itself if nothing changes.
Tensor to(const Router& router, const Tensor& tensor, const Destination& destination);
/// Zeros with the dtype and device of `like`.
Tensor new_zeros(const Router& router, const Tensor& like, ShapeRef shape);
/// Zeros on the CPU, unless a device is given.
Tensor zeros(const Router& router, c10::IntArrayRef sizes, at::ScalarType dtype,
             std::optional<at::Device> device);

/// An array with the same objects in cells of its own.
ObjectArray copy(const ObjectArray& array);
/// The same with deep copies of the objects.
ObjectArray clone(const ObjectArray& array);

enum class Joining : uint8_t { Stack, Cat };

/// `parts` stacked along a new dimension `dim`, or concatenated along an existing one.
Tensor join(const Router& router, at::TensorList parts, size_t dim, Joining joining);
/// Borrowed tensors, which saves counting a reference to each. Their containers keep them alive.
using Parts = c10::ArrayRef<const Tensor*>;
/// `join` on the direct route, where no user code can run. Undefined if a part is not eligible.
Tensor join_directly(const Router& router, Parts parts, size_t dim, Joining joining);
/// `join` for arrays whose shapes are known to agree.
ObjectArray join(c10::ArrayRef<ObjectArray> parts, size_t dim, Joining joining);
/// Whether every array holds a single value, and all those values are equal.
bool are_one_value(c10::ArrayRef<ObjectArray> arrays);

enum class Comparison : uint8_t { Equal, NotEqual };

/// Compares element by element. `other` has the same shape, or is uniform.
Tensor compare(const ObjectArray& array, const ObjectArray& other, Comparison comparison);

enum class Quantifier : uint8_t { All, Any };

/// Whether all, or any, of the elements are non-zero.
bool holds(const Router& router, const Tensor& tensor, Quantifier quantifier);

}  // namespace tensorgrove::leaf
