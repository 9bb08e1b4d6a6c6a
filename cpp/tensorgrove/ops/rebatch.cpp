#include "tensorgrove/ops/rebatch.h"

#include <algorithm>
#include <numeric>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/rebuild.h"

namespace tensorgrove {
namespace {

using leaf::BatchView;
using leaf::Copying;

TensorDict viewed(const char* op, const TensorDict& td, const BatchView& batch_view) {
  const leaf::Router router;
  return inherit_lock(
      rebuild(
          td,
          {.op = op,
           .tensor = [&](const Tensor& tensor) { return leaf::view(router, tensor, batch_view); },
           .objects = [&](const ObjectArray& array) { return leaf::view(array, batch_view); },
           .rank = td.dim(),
           .batch = batch_view.batch(),
           .names = batch_view.names(td->header.names)}),
      td);
}

TensorDict reshaped(const char* op, const TensorDict& td, const Shape& batch, Names names,
                    Copying copying) {
  const leaf::Router router;
  const size_t rank = td.dim();
  return inherit_lock(
      rebuild(td, {.op = op,
                   .tensor =
                       [&](const Tensor& tensor) {
                         return leaf::reshape(router, tensor, rank, batch, copying);
                       },
                   .objects =
                       [&](const ObjectArray& array) { return leaf::reshape(array, rank, batch); },
                   .rank = rank,
                   .batch = batch,
                   .names = std::move(names)}),
      td);
}

/// `wanted` with its -1 worked out, checked to hold as many elements as `old`.
Shape infer_shape(const char* op, ShapeRef wanted, ShapeRef old) {
  Shape shape = to_shape(wanted);
  SymInt* open =
      std::ranges::find_if(shape, [](const SymInt& size) { return size.maybe_as_int() == -1; });
  if (open != shape.end()) *open = 1;
  check_sizes(op, shape);
  const SymInt count = numel(old);
  const SymInt known = numel(shape);
  if (open != shape.end() ? known == 0 || count % known != 0 : known != count) {
    fail(ErrorKind::Runtime, op, ": the shape ", wanted, " does not fit the ", count,
         " elements of ", old);
  }
  if (open != shape.end()) *open = count / known;
  return shape;
}

/// `td` with its dimensions from `first` up to `last` reshaped to `sizes`, the last named `name`.
TensorDict respan(const char* op, const TensorDict& td, size_t first, size_t last, ShapeRef sizes,
                  const Name& name) {
  const ShapeRef old = td.batch_size();
  std::vector<Name> names;
  if (!td->header.names.empty()) {
    names = td->header.names.list(old.size());
    names.erase(names.begin() + first, names.begin() + last);
    names.insert(names.begin() + first, sizes.size(), Name());
    names[first + sizes.size() - 1] = name;
  }
  return reshaped(op, td, concat(concat(old.slice(0, first), sizes), old.slice(last)),
                  Names(std::move(names)), Copying::IfNeeded);
}

}  // namespace

TensorDict reshape(const TensorDict& td, ShapeRef shape) {
  const Shape batch = infer_shape("reshape", shape, td.batch_size());
  return same_shape(batch, td.batch_size()) ? td
                                            : reshaped("reshape", td, batch, {}, Copying::IfNeeded);
}

TensorDict view(const TensorDict& td, ShapeRef shape) {
  const Shape batch = infer_shape("view", shape, td.batch_size());
  return same_shape(batch, td.batch_size()) ? td : reshaped("view", td, batch, {}, Copying::Never);
}

TensorDict flatten(const TensorDict& td, int64_t start_dim, int64_t end_dim) {
  const size_t first = wrap_dim("flatten", start_dim, std::max<size_t>(td.dim(), 1));
  const size_t last = wrap_dim("flatten", end_dim, std::max<size_t>(td.dim(), 1));
  if (td.dim() == 0) return unsqueeze(td, 0);
  if (first > last)
    fail(ErrorKind::Value, "flatten: start_dim ", start_dim, " comes after end_dim ", end_dim);
  return respan("flatten", td, first, last + 1,
                numel(ShapeRef(td.batch_size()).slice(first, last + 1 - first)), {});
}

TensorDict unflatten(const TensorDict& td, int64_t dim, ShapeRef sizes) {
  const size_t at = wrap_dim("unflatten", dim, td.dim());
  if (sizes.empty()) fail(ErrorKind::Runtime, "unflatten: needs at least one size");
  return respan("unflatten", td, at, at + 1, infer_shape("unflatten", sizes, td.batch_size()[at]),
                td->header.names[at]);
}

TensorDict squeeze(const TensorDict& td, std::optional<int64_t> dim) {
  const size_t only = dim ? wrap_dim("squeeze", *dim, std::max<size_t>(td.dim(), 1)) : 0;
  BatchView batch_view(td.batch_size());
  for (size_t at = 0; at < td.dim(); ++at) {
    if ((dim && at != only) || td.batch_size()[at] != 1) batch_view.keep(at, at + 1);
  }
  return batch_view.dims.size() == td.dim() ? td : viewed("squeeze", td, batch_view);
}

TensorDict unsqueeze(const TensorDict& td, int64_t dim) {
  const size_t at = wrap_dim("unsqueeze", dim, td.dim() + 1, ErrorKind::Runtime);
  BatchView batch_view(td.batch_size());
  batch_view.keep(0, at);
  batch_view.dims.push_back({.size = 1});
  batch_view.keep(at, td.dim());
  return viewed("unsqueeze", td, batch_view);
}

TensorDict expand(const TensorDict& td, ShapeRef shape) {
  const ShapeRef old = td.batch_size();
  const auto refuse = [&] {
    fail(ErrorKind::Runtime, "expand: the batch size ", old, " cannot be expanded to ", shape);
  };
  if (shape.size() < old.size()) refuse();
  const size_t lead = shape.size() - old.size();
  BatchView batch_view(old);
  for (size_t at = 0; at < lead; ++at) batch_view.dims.push_back({.size = shape[at], .step = 0});
  for (size_t at = 0; at < old.size(); ++at) {
    const SymInt& size = shape[lead + at];
    batch_view.keep(at, at + 1);
    if (size.maybe_as_int() == -1 || size == old[at]) continue;
    if (old[at] != 1) refuse();
    batch_view.dims.back().size = size;
    batch_view.dims.back().step = 0;
  }
  check_sizes("expand", batch_view.batch());
  return viewed("expand", td, batch_view);
}

TensorDict permute(const TensorDict& td, c10::IntArrayRef dims) {
  BatchView batch_view(td.batch_size());
  for (const int64_t dim : dims) {
    const size_t at = wrap_dim("permute", dim, td.dim(), ErrorKind::Value);
    if (at >= dims.size() || std::ranges::count(batch_view.dims, static_cast<int64_t>(at),
                                                &BatchView::Dim::source) > 0) {
      fail(ErrorKind::Value, "permute: ", dims, " is no permutation of the dimensions of ",
           ShapeRef(td.batch_size()));
    }
    batch_view.keep(at, at + 1);
  }
  batch_view.keep(dims.size(), td.dim());
  return viewed("permute", td, batch_view);
}

TensorDict transpose(const TensorDict& td, int64_t dim0, int64_t dim1) {
  c10::DimVector dims(td.dim());
  std::iota(dims.begin(), dims.end(), 0);
  const size_t first = wrap_dim("transpose", dim0, td.dim(), ErrorKind::Value);
  std::swap(dims[first], dims[wrap_dim("transpose", dim1, td.dim(), ErrorKind::Value)]);
  return permute(td, dims);
}

}  // namespace tensorgrove
