#include "tensorgrove/ops/reduce.h"

#include "tensorgrove/leaf/batch_view.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/rebuild.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

using leaf::Quantifier;

bool holds(const TensorDict& td, Quantifier quantifier) {
  const leaf::Router router;
  const bool if_none_differs = quantifier == Quantifier::All;
  for (const Item& item : items(td, {.nested = true, .leaves_only = true})) {
    if (leaf::holds(router, item.value.tensor(), quantifier) != if_none_differs)
      return !if_none_differs;
  }
  return if_none_differs;
}

TensorDict holds_along(const char* op, const TensorDict& td, int64_t dim, Quantifier quantifier) {
  const size_t along = wrap_dim(op, dim, td.dim(), ErrorKind::Runtime);
  leaf::BatchView rest(td.batch_size());
  rest.keep(0, along);
  rest.keep(along + 1, td.dim());
  std::vector<Path> non_tensors;
  for (Item& item : leaves(td)) {
    if (!item.value.is_tensor()) non_tensors.push_back(std::move(item.path));
  }
  const leaf::Router router;
  return rebuild(
      exclude(td, non_tensors),
      {.op = op,
       .tensor =
           [&](const Tensor& tensor) { return leaf::holds(router, tensor, along, quantifier); },
       .objects = [&](const ObjectArray&) -> ObjectArray {
         fail(ErrorKind::Type, op, ": cannot reduce non-tensor data");
       },
       .rank = td.dim(),
       .batch = rest.batch(),
       .names = rest.names(td->header.names)});
}

}  // namespace

bool all(const TensorDict& td) { return holds(td, Quantifier::All); }
bool any(const TensorDict& td) { return holds(td, Quantifier::Any); }
TensorDict all(const TensorDict& td, int64_t dim) {
  return holds_along("all", td, dim, Quantifier::All);
}
TensorDict any(const TensorDict& td, int64_t dim) {
  return holds_along("any", td, dim, Quantifier::Any);
}

}  // namespace tensorgrove
