#pragma once

#include "tensorgrove/leaf/route.h"

/// Arithmetic on the direct route. On a small tensor, ATen's set-up costs far more than the loop.
namespace tensorgrove::leaf {

enum class Kernel : uint8_t { None, Add, Sub, Mul, Div };

/// The kernel for one of torch's operators, if there is one.
Kernel kernel_for(std::string_view name);

/// Whether a kernel gives exactly what ATen would for `tensor` and `other`.
bool has_kernel(const Router& router, const Tensor& tensor, const HostArg& other);

Tensor run_kernel(Kernel kernel, const Tensor& tensor, const HostArg& other);
/// `run_kernel` in place. `other` may be `tensor`, but must not overlap it otherwise.
void run_kernel_(Kernel kernel, const Tensor& tensor, const HostArg& other);

/// The operator on two tensors: by a kernel where there is one, and else by ATen.
Tensor combine(const Router& router, Kernel kernel, const Tensor& tensor, const Tensor& other);

}  // namespace tensorgrove::leaf
