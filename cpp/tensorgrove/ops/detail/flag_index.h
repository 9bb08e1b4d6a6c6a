#pragma once

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// If the whole index is a mask with one dimension of size one after the batch's, as a done flag
/// has, the mask without it. Otherwise undefined.
inline Tensor flag_as_mask(const TensorDict& td, IndexRef where) {
  const Tensor* flag = where.size() == 1 ? std::get_if<Tensor>(&where.front()) : nullptr;
  const bool is_flag = flag != nullptr && flag->defined() && flag->scalar_type() == at::kBool &&
                       td.dim() > 0 && std::cmp_equal(flag->dim(), td.dim() + 1) &&
                       flag->sym_size(-1) == 1;
  return is_flag ? flag->squeeze(-1) : Tensor();
}

}  // namespace tensorgrove
