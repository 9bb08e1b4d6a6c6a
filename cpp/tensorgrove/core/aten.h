#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/arange_ops.h>
#include <ATen/ops/empty_ops.h>
#include <ATen/ops/full_ops.h>
#include <ATen/ops/ones_ops.h>
#include <ATen/ops/rand_ops.h>
#include <ATen/ops/randint_ops.h>
#include <ATen/ops/randn_ops.h>
#include <ATen/ops/scalar_tensor_ops.h>
#include <ATen/ops/stack_ops.h>
#include <ATen/ops/where_ops.h>
#include <ATen/ops/zeros_ops.h>

/// ATen's common free functions. Their own headers triple the time that a file takes to compile,
/// so these call the operators directly. For a rarer one, call `at::_ops::NAME::call`.
namespace tensorgrove::aten {

using Sizes = at::IntArrayRef;
using Options = at::TensorOptions;

template <class Factory, class... Arguments>
at::Tensor make(Options options, const Arguments&... arguments) {
  return Factory::call(arguments..., c10::optTypeMetaToScalarType(options.dtype_opt()),
                       options.layout_opt(), options.device_opt(), options.pinned_memory_opt());
}

inline at::Tensor empty(Sizes sizes, Options options = {}) {
  return at::_ops::empty_memory_format::call(
      c10::fromIntArrayRefSlow(sizes), c10::optTypeMetaToScalarType(options.dtype_opt()),
      options.layout_opt(), options.device_opt(), options.pinned_memory_opt(), std::nullopt);
}
inline at::Tensor zeros(Sizes sizes, Options options = {}) {
  return make<at::_ops::zeros>(options, c10::fromIntArrayRefSlow(sizes));
}
inline at::Tensor ones(Sizes sizes, Options options = {}) {
  return make<at::_ops::ones>(options, c10::fromIntArrayRefSlow(sizes));
}
inline at::Tensor full(Sizes sizes, const at::Scalar& value, Options options = {}) {
  return make<at::_ops::full>(options, c10::fromIntArrayRefSlow(sizes), value);
}
inline at::Tensor rand(Sizes sizes, Options options = {}) {
  return make<at::_ops::rand>(options, c10::fromIntArrayRefSlow(sizes));
}
inline at::Tensor randn(Sizes sizes, Options options = {}) {
  return make<at::_ops::randn>(options, c10::fromIntArrayRefSlow(sizes));
}
inline at::Tensor randint(int64_t end, Sizes sizes, Options options) {
  return make<at::_ops::randint>(options, end, c10::fromIntArrayRefSlow(sizes));
}
inline at::Tensor scalar_tensor(const at::Scalar& value, Options options = {}) {
  return make<at::_ops::scalar_tensor>(options, value);
}
inline at::Tensor arange(const at::Scalar& end, Options options = {}) {
  return make<at::_ops::arange>(options, end);
}
at::Tensor cat(at::TensorList tensors, int64_t dim = 0);
void cat_out(at::Tensor& out, at::TensorList tensors, int64_t dim);
inline at::Tensor stack(at::TensorList tensors, int64_t dim = 0) {
  return at::_ops::stack::call(tensors, dim);
}
inline at::Tensor where(const at::Tensor& mask, const at::Tensor& yes, const at::Tensor& no) {
  return at::_ops::where_self::call(mask, yes, no);
}

}  // namespace tensorgrove::aten

// Declared as in ATen/ExpandUtils.h, which is very slow to compile.
namespace at {
TORCH_API DimVector infer_size_dimvector(IntArrayRef a, IntArrayRef b);
TORCH_API SymDimVector infer_size_symdimvector(SymIntArrayRef a, SymIntArrayRef b);
}  // namespace at
