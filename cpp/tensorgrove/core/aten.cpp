#include "tensorgrove/core/aten.h"

// `cat` takes an ITensorListRef, which has no lightweight header, so these two are not inline.
#include <ATen/ops/cat.h>

namespace tensorgrove::aten {

at::Tensor cat(at::TensorList tensors, int64_t dim) { return at::cat(tensors, dim); }

void cat_out(at::Tensor& out, at::TensorList tensors, int64_t dim) {
  at::cat_out(out, tensors, dim);
}

}  // namespace tensorgrove::aten
