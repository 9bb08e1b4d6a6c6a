#include "tensorgrove/ops/rows.h"

#include <ATen/ops/isin.h>
#include <ATen/ops/unique_dim.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/rearrange.h"

namespace tensorgrove {
namespace {

Tensor labels_at(const char* op, const TensorDict& td, const Path& path) {
  const Value value = td.at(path, op);
  if (!value.is_tensor())
    fail(ErrorKind::Key, op, ": entry ", path, " is ", value.description(), ", not a tensor");
  return value.tensor();
}

}  // namespace

Tensor isin(const TensorDict& td, const TensorDict& reference, const Path& path, int64_t dim) {
  const Tensor labels = labels_at("isin", td, path);
  const Tensor known = labels_at("isin", reference, path);
  if (td.dim() != reference.dim())
    fail(ErrorKind::Value, "isin: the batch sizes ", ShapeRef(td.batch_size()), " and ",
         ShapeRef(reference.batch_size()), " differ in rank");
  const auto along = static_cast<int64_t>(wrap_dim("isin", dim, td.dim(), ErrorKind::Value));
  const Tensor codes = std::get<1>(at::unique_dim(aten::cat({labels, known}, along), along,
                                                  /*sorted=*/true, /*return_inverse=*/true));
  return at::isin(codes.slice(0, 0, labels.size(along)), codes.slice(0, labels.size(along)));
}

Distinct remove_duplicates(const TensorDict& td, const Path& path, int64_t dim) {
  const Tensor labels = labels_at("remove_duplicates", td, path);
  const auto along =
      static_cast<int64_t>(wrap_dim("remove_duplicates", dim, td.dim(), ErrorKind::Value));
  const auto [values, inverse, counts] = at::unique_dim(
      labels, along, /*sorted=*/true, /*return_inverse=*/true, /*return_counts=*/true);
  const Tensor firsts =
      inverse.argsort(/*stable=*/true, 0, false).index_select(0, counts.cumsum(0).sub(counts));
  return {.rows = index_select(td, along, firsts), .inverse = inverse};
}

Groups group_by(const TensorDict& td, const Tensor& labels) {
  if (td.dim() == 0 || labels.dim() == 0 || labels.sym_size(0) != td.batch_size()[0])
    fail(ErrorKind::Value, "group_by: labels of shape ", labels.sym_sizes(),
         " do not fit the batch size ", ShapeRef(td.batch_size()));
  if (labels.size(0) == 0) return {.values = labels};
  const auto [values, inverse, counts] =
      at::unique_dim(labels, 0, /*sorted=*/true, /*return_inverse=*/true, /*return_counts=*/true);
  const Tensor sizes = counts.cpu();
  return {.values = values,
          .groups = split_with_sizes(
              index_select(td, 0, inverse.argsort(/*stable=*/true, 0, false)),
              to_shape(c10::IntArrayRef(sizes.const_data_ptr<int64_t>(), sizes.numel())))};
}

}  // namespace tensorgrove
