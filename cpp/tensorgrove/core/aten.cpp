#include "tensorgrove/core/aten.h"

// The list that `cat` takes has no light header.
#include <ATen/ops/cat.h>

namespace tensorgrove::aten {

at::Tensor cat(at::TensorList tensors, int64_t dim) { return at::cat(tensors, dim); }

void cat_out(at::Tensor& out, at::TensorList tensors, int64_t dim) {
  at::cat_out(out, tensors, dim);
}

}  // namespace tensorgrove::aten
