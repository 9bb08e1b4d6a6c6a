#include "tensorgrove/leaf/unbatched.h"

#include "tensorgrove/leaf/writes.h"

namespace tensorgrove::leaf {

bool has_same_values(const Tensor& a, const Tensor& b) {
  if (is_same_view(a, b)) return true;
  if (!same_shape(a.sym_sizes(), b.sym_sizes())) return false;
  if (a.is_meta() || b.is_meta()) return a.is_meta() == b.is_meta();
  const Tensor other = b.to(a.device());
  return a.eq(other).logical_or(a.isnan().logical_and(other.isnan())).all().is_nonzero();
}

void check_same_unbatched(const char* op, const Trail& trail, const Tensor& a, const Tensor& b) {
  if (is_unbatched(a) != is_unbatched(b))
    fail(ErrorKind::Runtime, op, ": entry ", trail, " is an UnbatchedTensor in only some rows");
  if (!has_same_values(a, b)) {
    fail(ErrorKind::Runtime, op, ": entry ", trail,
         " is an UnbatchedTensor, which is one value for all rows, but the rows have different "
         "ones. Make it a plain tensor, or keep the rows apart with lazy_stack().");
  }
}

}  // namespace tensorgrove::leaf
