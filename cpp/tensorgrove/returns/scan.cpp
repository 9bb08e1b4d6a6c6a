#include "tensorgrove/returns/scan.h"

namespace tensorgrove::returns {

Tensor scan_in_order(const Recurrence& recurrence) {
  const int64_t dim = recurrence.dim;
  std::vector<Tensor> results = recurrence.term.unbind(dim);
  if (results.empty()) return recurrence.term.clone();
  const std::vector<Tensor> decays = recurrence.decay.unbind(dim);
  const std::vector<Tensor> ends = recurrence.is_last.unbind(dim);
  Tensor later = results.back().new_zeros(results.back().sizes());
  for (size_t at = results.size(); at-- > 0;)
    later = results[at] = recur(results[at], decays[at], ends[at], later);
  return aten::stack(results, dim);
}

Tensor scan_by_doubling(Recurrence recurrence) {
  auto& [sum, decay, is_last, dim] = recurrence;
  if (sum.size(dim) < 2) return sum.clone();
  // Each step holds the sum of `reach` steps. Those for which `roll` wraps round have their end.
  for (int64_t reach = 1; reach < sum.size(dim); reach *= 2) {
    sum = recur(sum, decay, is_last, unless(is_last, sum.roll(-reach, dim)));
    decay = times(decay, unless(is_last, decay.roll(-reach, dim)));
    is_last = is_last.logical_or(is_last.roll(-reach, dim));
  }
  return sum;
}

}  // namespace tensorgrove::returns
