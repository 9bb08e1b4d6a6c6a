#include "tensorgrove/ops/reduce.h"

#include <numeric>

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/operator.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove {
namespace {

using leaf::Quantifier;

bool holds(const TensorDict& td, Quantifier quantifier) {
  const leaf::Router router;
  const bool if_none_differs = quantifier == Quantifier::All;
  for (const Tensor& tensor : tensors_of(td)) {
    for (const Tensor& part : tensor.is_nested() ? leaf::rows_of(tensor) : std::vector{tensor}) {
      if (leaf::holds(router, part, quantifier) != if_none_differs) return !if_none_differs;
    }
  }
  return if_none_differs;
}

c10::DimVector range(size_t first, size_t last) {
  c10::DimVector dims(last - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

/// `given` as sorted, non-negative batch dimensions. Throws if there are none, or one repeats.
c10::DimVector batch_dims(const char* op, const TensorDict& td, c10::IntArrayRef given,
                          ErrorKind kind = ErrorKind::Index) {
  c10::DimVector dims;
  for (const int64_t dim : given)
    dims.push_back(static_cast<int64_t>(wrap_dim(op, dim, td.dim(), kind)));
  std::ranges::sort(dims);
  if (dims.empty() || std::ranges::adjacent_find(dims) != dims.end())
    fail(ErrorKind::Runtime, op, ": needs one or more different dimensions, got ", given);
  return dims;
}

/// A reduction of single tensors.
class Reducer {
 public:
  explicit Reducer(const Reduction& reduction) : reduction_(reduction), operator_(reduction.name) {}

  const leaf::Router& router() const { return router_; }

  Tensors whole(const Tensor& tensor) const {
    if (reduction_.keepdim && tensor.dim() > 0) return along(tensor, range(0, tensor.dim()), true);
    if (operator_.accepts({tensor}, reduction_.keywords))
      return operator_.all_results(router_, {tensor}, reduction_.keywords);
    return along(flat(tensor, 0), {0}, false);
  }

  Tensors along(const Tensor& tensor, c10::IntArrayRef dims, bool keepdim) const {
    const Shape list = to_shape(dims);
    auto keywords = reduction_.keywords;
    keywords.push_back({.name = "keepdim", .value = keepdim});
    keywords.push_back({.name = "dim", .value = list.front()});
    if (dims.size() > 1 || !operator_.accepts({tensor}, keywords))
      keywords.back().value = ShapeRef(list);
    if (dims.size() == 1 || operator_.accepts({tensor}, keywords))
      return operator_.all_results(router_, {tensor}, keywords);
    // The operator takes only one dimension, so move `dims` to the end and flatten them into one.
    const size_t kept = tensor.dim() - dims.size();
    Tensors results = along(flat(tensor.movedim(dims, range(kept, tensor.dim())), kept),
                            {static_cast<int64_t>(kept)}, false);
    for (const int64_t dim : keepdim ? dims : c10::IntArrayRef())
      results[0] = results[0].unsqueeze(dim);
    return results;
  }

  /// `tensor` with all dimensions from `rank` on as one.
  Tensor flat(const Tensor& tensor, size_t rank) const {
    const Shape shape =
        concat(tensor.sym_sizes().slice(0, rank), numel(tensor.sym_sizes().slice(rank)));
    return leaf::reshape(router_, tensor, tensor.dim(), shape, leaf::Copying::IfNeeded);
  }

 private:
  const Reduction& reduction_;
  leaf::Router router_;
  leaf::Operator operator_;
};

std::vector<Tensor> batched_tensors(const char* op, const TensorDict& td) {
  std::vector<Tensor> tensors = tensors_of(td);
  std::erase_if(tensors, leaf::is_unbatched);
  if (tensors.empty()) fail(ErrorKind::Runtime, op, ": there is no tensor to reduce");
  return tensors;
}

/// `td` without the non-tensor data whose values may differ along `dims`.
TensorDict without_varying_objects(const char* op, const TensorDict& td, DimSet dims) {
  const auto varies = [&](const Value& value) {
    if (!value.is_non_tensor()) return false;
    // `is_stack` comes first, since `array` would specialise a symbolic batch size.
    const NonTensorNode& leaf = as_non_tensor(value.node());
    return leaf.is_stack() && leaf.array().listed().meets(dims);
  };
  if (varies(td)) fail(ErrorKind::Type, op, ": a stack of non-tensor values cannot be reduced");
  return filter(td, [&](const Site&, const Value& value) { return !varies(value); });
}

/// `td` with each tensor replaced by `reduce_tensor` of it, which reduces the batch dimensions
/// `dims`.
TensorDict reduce_along(const char* op, const TensorDict& td, c10::IntArrayRef dims, bool keepdim,
                        c10::function_ref<Tensor(const Tensor&)> reduce_tensor) {
  DimSet reduced;
  for (const int64_t dim : dims) reduced.add(dim);
  leaf::BatchView rest(td.batch_size());
  for (size_t dim = 0; dim < td.dim(); ++dim) {
    if (reduced.has(dim) && !keepdim) continue;
    rest.keep(dim, dim + 1);
    if (reduced.has(dim)) rest.dims.back().size = 1;
  }
  const auto first_value = [&](const ObjectArray& array) {
    const ObjectArray first = leaf::view(array, rest);
    return array.layout().numel() > 0 ? leaf::copy(first)
                                      : ObjectArray(array.front(), first.layout().sizes);
  };
  return rebuild(without_varying_objects(op, dense(td), reduced),
                 {.op = op,
                  .tensor = reduce_tensor,
                  .objects = first_value,
                  .rank = td.dim(),
                  .batch = rest.batch(),
                  .names = rest.names(td->header.names)});
}

/// Containers of the values and of the indices that `run` gives for each tensor. `traverse` maps a
/// function over the tensors of a container.
Extremes with_indices(
    const TensorDict& td, c10::function_ref<Tensors(const Tensor&)> run,
    c10::function_ref<TensorDict(const TensorDict&, c10::function_ref<Tensor(const Tensor&)>)>
        traverse) {
  const TensorDict whole = dense(td);
  std::vector<Tensor> indices;
  Extremes result{.values = traverse(whole, [&](const Tensor& tensor) {
                    const Tensors both = run(tensor);
                    TORCH_CHECK(both.size() == 2, "the operator gave no indices");
                    indices.push_back(both[1]);
                    return both[0];
                  })};
  size_t next = 0;
  result.indices =
      traverse(filter_non_tensor_data(whole), [&](const Tensor&) { return indices.at(next++); });
  return result;
}

/// `apply`, but tensors that have no batch dimensions stay as they are.
TensorDict apply_to_batched(const char* op, const TensorDict& td,
                            c10::function_ref<Tensor(const Tensor&)> function) {
  const auto on_tensor = [&](const Tensor& tensor) {
    return leaf::is_unbatched(tensor) ? tensor : function(tensor);
  };
  return apply(td, on_tensor, op);
}

}  // namespace

TensorDict reduce(const TensorDict& td, const Reduction& reduction) {
  const auto* quantiles =
      reduction.keywords.empty() ? nullptr : std::get_if<Tensor>(&reduction.keywords[0].value);
  if (quantiles != nullptr && quantiles->dim() == 1 &&
      (reduction.over != Over::Everything || reduction.keepdim)) {
    // torch stacks several quantiles along a new first dimension, which becomes a batch dimension.
    std::vector<TensorDict> results;
    Reduction single = reduction;
    for (const Tensor& quantile : quantiles->unbind()) {
      single.keywords[0].value = quantile;
      results.push_back(reduce(td, single));
    }
    return stack(results);
  }
  const Reducer reducer(reduction);
  const char* op = reduction.name;
  if (reduction.over == Over::Dims) {
    const bool is_test = std::string_view(op) == "all" || std::string_view(op) == "any";
    const c10::DimVector dims =
        batch_dims(op, td, reduction.dims, is_test ? ErrorKind::Runtime : ErrorKind::Index);
    return reduce_along(op, td, dims, reduction.keepdim, [&](const Tensor& tensor) {
      return reducer.along(tensor, dims, reduction.keepdim).front();
    });
  }
  const bool is_whole = reduction.over == Over::Everything;
  if (!is_whole && reduction.keepdim)
    fail(ErrorKind::Type, op, ": the features cannot be reduced with keepdim");
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) -> Value {
    const Tensor& tensor = values[0].tensor();
    if (is_whole) return reducer.whole(tensor).front();
    if (leaf::is_unbatched(tensor)) return tensor;
    const size_t rank = site.header.batch.size();
    return reducer.along(reducer.flat(tensor, rank), {static_cast<int64_t>(rank)}, false).front();
  };
  if (!is_whole) return apply_op(td, {}, on_leaf, {.op = op});
  return apply_op(without_varying_objects(op, dense(td), DimSet::first(SIZE_MAX)), {}, on_leaf,
                  {.op = op, .batch = Shape(reduction.keepdim ? td.dim() : 0, SymInt(1))});
}

Tensors reduce_together(const TensorDict& td, const Reduction& reduction) {
  const Reducer reducer(reduction);
  const char* op = reduction.name;
  if (reduction.over == Over::Dims) {
    const c10::DimVector dims = batch_dims(op, td, reduction.dims);
    return reducer.along(cat_leaves(op, td, dims.front()), dims, reduction.keepdim);
  }
  const bool is_whole = reduction.over == Over::Everything;
  const size_t rank = is_whole ? 0 : td.dim();
  std::vector<Tensor> tensors = is_whole ? tensors_of(td) : batched_tensors(op, dense(td));
  if (tensors.empty()) fail(ErrorKind::Runtime, op, ": there is no tensor to reduce");
  for (Tensor& tensor : tensors) {
    if (tensor.is_nested() && is_whole) {
      const auto rows =
          c10::fmap(leaf::rows_of(tensor), [](const Tensor& row) { return row.flatten(); });
      tensor = leaf::join(reducer.router(), rows, 0, leaf::Joining::Cat);
    }
    tensor = reducer.flat(tensor, rank);
  }
  const Tensor joined = leaf::join(reducer.router(), tensors, rank, leaf::Joining::Cat);
  return is_whole ? reducer.whole(joined)
                  : reducer.along(joined, range(rank, rank + 1), reduction.keepdim);
}

Tensor cat_leaves(const char* op, const TensorDict& td, int64_t dim) {
  const std::vector<Tensor> tensors = batched_tensors(op, dense(td));
  return leaf::join(leaf::Router(), tensors, wrap_dim(op, dim, td.dim()), leaf::Joining::Cat);
}

Extremes extremes(const char* name, const TensorDict& td, int64_t dim, bool keepdim) {
  const Reduction reduction{.name = name};
  const Reducer reducer(reduction);
  const c10::DimVector dims = batch_dims(name, td, dim);
  return with_indices(
      td, [&](const Tensor& tensor) { return reducer.along(tensor, dims, keepdim); },
      [&](const TensorDict& whole, auto function) {
        return reduce_along(name, whole, dims, keepdim, function);
      });
}

Extremes running_extremes(const char* name, const TensorDict& td, int64_t dim) {
  const leaf::Router router;
  const leaf::Operator operation(name);
  const SymInt along = batch_dims(name, td, dim).front();
  return with_indices(
      td, [&](const Tensor& tensor) { return operation.all_results(router, {tensor, along}); },
      [&](const TensorDict& whole, auto function) {
        return apply_to_batched(name, whole, function);
      });
}

TensorDict softmax(const TensorDict& td, int64_t dim, std::optional<at::ScalarType> dtype) {
  const leaf::Router router;
  const leaf::Operator operation("softmax");
  const SymInt along = batch_dims("softmax", td, dim).front();
  const Keyword cast{.name = "dtype", .value = dtype ? HostArg(*dtype) : HostArg()};
  return apply_to_batched("softmax", dense(td), [&](const Tensor& tensor) {
    return operation(router, {tensor, along}, cast);
  });
}

bool all(const TensorDict& td) { return holds(td, Quantifier::All); }
bool any(const TensorDict& td) { return holds(td, Quantifier::Any); }

}  // namespace tensorgrove
