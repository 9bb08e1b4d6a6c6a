#pragma once

#include <ATen/Dispatch.h>

#include "tensorgrove/leaf/direct.h"

namespace tensorgrove::leaf {

/// The real numbers in `tensor`, wherever it is, in row-major order. Throws if it has none to read.
template <class T>
std::vector<T> read_all(const Tensor& tensor) {
  const Tensor plain =
      is_plain(tensor) ? tensor.contiguous() : tensor.detach().cpu().resolve_neg().contiguous();
  if (!is_cpu_memory(plain))
    fail(ErrorKind::Runtime, "the values of this kind of tensor cannot be read");
  return AT_DISPATCH_ALL_TYPES_AND3(
      at::kBool, at::kHalf, at::kBFloat16, plain.scalar_type(), "read", [&] {
        const auto* data = reinterpret_cast<const scalar_t*>(bytes(plain));
        return std::vector<T>(data, data + plain.numel());
      });
}

}  // namespace tensorgrove::leaf
