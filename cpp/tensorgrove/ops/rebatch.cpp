#include "tensorgrove/ops/rebatch.h"

#include <algorithm>
#include <numeric>

#include "tensorgrove/core/advice.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/operator.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/apply.h"
#include "tensorgrove/ops/detail/lazy_index.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove {
namespace {

using leaf::BatchView;
using leaf::Copying;

TensorDict view_of(const char* op, const TensorDict& td, const BatchView& batch_view);

/// The view to take of a member, for `batch_view` of a stack along `dim`. It must not slice.
BatchView member_view(const BatchView& batch_view, size_t dim, const TensorDict& member) {
  const size_t rank = batch_view.source.size() - (dim < batch_view.source.size() ? 1 : 0);
  if (member.dim() < rank)
    fail(ErrorKind::Runtime, "a member's batch size has changed since it was stacked");
  BatchView view(ShapeRef(member.batch_size()).slice(0, rank));
  view.lists_new_dims = batch_view.lists_new_dims;
  for (BatchView::Dim own : batch_view.dims) {
    if (std::cmp_equal(own.source, dim)) continue;
    if (std::cmp_greater(own.source, dim)) --own.source;
    if (own.source != BatchView::kNew && own.step == 1) own.size = view.source[own.source];
    view.dims.push_back(own);
  }
  return view;
}

bool is_identity(const BatchView& view) {
  int64_t next = 0;
  return view.dims.size() == view.source.size() &&
         std::ranges::all_of(view.dims, [&](const BatchView::Dim& dim) {
           return dim.source == next++ && dim.step == 1;
         });
}

TensorDict view_lazy(const char* op, const TensorDict& td, const BatchView& batch_view) {
  const Lazy lazy(td);
  const auto view_member = [&](const TensorDict& member) {
    const BatchView view = member_view(batch_view, lazy.dim(), member);
    return is_identity(view) ? member : view_of(op, member, view);
  };
  const size_t rank = batch_view.source.size();
  const auto* own =
      std::ranges::find(batch_view.dims, static_cast<int64_t>(lazy.dim()), &BatchView::Dim::source);
  if (lazy.dim() < rank && own == batch_view.dims.end()) return view_member(lazy.members().at(0));
  const bool repeats = lazy.dim() < rank && own->step == 0;
  std::vector<TensorDict> members(repeats ? own->size.guard_int(__FILE__, __LINE__) : lazy.size());
  for (size_t at = 0; at < members.size(); ++at)
    members[at] = view_member(lazy.members().at(repeats ? 0 : at));
  const size_t dim = lazy.dim() < rank ? own - batch_view.dims.begin()
                                       : lazy.dim() - rank + batch_view.dims.size();
  return make_lazy(
      std::move(members), dim,
      with_batch(lazy.header(), rank, batch_view.batch(), batch_view.names(lazy.header().names)),
      lazy.name());
}

TensorDict view_store(const TensorDict& td, c10::function_ref<TensorDict(const TensorDict&)> view) {
  return as_store(td)
      .views([&](const TensorDict& rows) { return std::vector{view(rows)}; })
      .front();
}

TensorDict view_of(const char* op, const TensorDict& td, const BatchView& batch_view) {
  const leaf::Router router;
  return rebuild(
      td, {.op = op,
           .tensor = [&](const Tensor& tensor) { return leaf::view(router, tensor, batch_view); },
           .objects = [&](const ObjectArray& array) { return leaf::view(array, batch_view); },
           .lazy = [&](const TensorDict& lazy) { return view_lazy(op, lazy, batch_view); },
           .store =
               [&](const TensorDict& store) {
                 return view_store(
                     store, [&](const TensorDict& rows) { return view_of(op, rows, batch_view); });
               },
           .rank = batch_view.source.size(),
           .batch = batch_view.batch(),
           .names = batch_view.names(td->header.names)});
}

/// Locks `result` if `td` is locked, unless they share members, which `td` could then not unlock.
TensorDict locked_like(TensorDict result, const TensorDict& td) {
  if (!is_locked(td)) return result;
  const auto has_lock = [](const TensorDict& node) { return node->locked(); };
  if (std::ranges::any_of(nodes_of(result), has_lock)) return result;
  return inherit_sharing(lock_(result), td);
}

TensorDict viewed(const char* op, const TensorDict& td, const BatchView& batch_view) {
  return locked_like(view_of(op, td, batch_view), td);
}

/// Reshapes only the dimensions that change. If the stack dimension is among them, each of the new
/// dimensions becomes that of a nested lazy stack.
TensorDict reshape_lazy(const char* op, const TensorDict& td, const Shape& batch, Copying copying) {
  const Lazy lazy(td);
  const Shape& old = lazy.header().batch;
  if (is_ragged(old))
    fail(ErrorKind::Runtime, op, ": cannot reshape the ragged batch size ", ShapeRef(old));
  size_t first = 0;
  size_t tail = 0;
  const size_t common = std::min(old.size(), batch.size());
  while (first < common && old[first] == batch[first]) ++first;
  while (first + tail < common && old[old.size() - 1 - tail] == batch[batch.size() - 1 - tail])
    ++tail;
  Header header{.batch = batch, .device = lazy.header().device, .tag = lazy.header().tag};
  if (numel(old) == 0)
    return make_lazy({}, std::ranges::find(batch, SymInt(0)) - batch.begin(), std::move(header));
  if (lazy.dim() < first || lazy.dim() >= old.size() - tail) {
    const size_t dim = lazy.dim() < first ? lazy.dim() : lazy.dim() + batch.size() - old.size();
    std::vector<TensorDict> members = lazy.members();
    for (TensorDict& member : members)
      member = copying == Copying::Never ? view(member, without_dim(batch, dim))
                                         : reshape(member, without_dim(batch, dim));
    return make_lazy(std::move(members), dim, std::move(header));
  }
  std::vector<TensorDict> cells{td};
  for (size_t dim = first; dim < old.size() - tail; ++dim) {
    std::vector<TensorDict> finer;
    for (const TensorDict& cell : cells)
      std::ranges::move(unbind(cell, static_cast<int64_t>(first)), std::back_inserter(finer));
    cells = std::move(finer);
  }
  return stack_grid(cells, pinned(ShapeRef(batch).slice(first, batch.size() - tail - first)), first,
                    header.tag);
}

TensorDict reshaped(const char* op, const TensorDict& td, const Shape& batch, const Names& names,
                    Copying copying) {
  const leaf::Router router;
  const size_t rank = td.dim();
  const auto on_lazy = [&](const TensorDict& lazy) {
    const Header header = with_batch(lazy->header, rank, batch, names);
    TensorDict result = reshape_lazy(op, lazy, header.batch, copying);
    if (header.names.agrees(result->header.names, result.dim())) return result;
    result = copy(result);
    set_names(result, header.names.list(result.dim()));
    return result;
  };
  const auto on_store = [&](const TensorDict& store) {
    const Header header = with_batch(store->header, rank, batch, names);
    const auto reshape_part = [&](const TensorDict& part) {
      return reshaped(op, part, header.batch, header.names, Copying::IfNeeded);
    };
    const bool is_view = copying == Copying::Never || as_store(store).is_held();
    return is_view ? view_store(store, reshape_part) : reshape_part(loaded(store));
  };
  return locked_like(
      rebuild(td, {.op = op,
                   .tensor =
                       [&](const Tensor& tensor) {
                         return leaf::reshape(router, tensor, rank, batch, copying);
                       },
                   .objects =
                       [&](const ObjectArray& array) { return leaf::reshape(array, rank, batch); },
                   .lazy = on_lazy,
                   .store = on_store,
                   .rank = rank,
                   .batch = batch,
                   .names = names}),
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
         " elements of ", old, batch_size_advice(old.size()));
  }
  if (open != shape.end()) *open = count / known;
  return shape;
}

/// `td` with its dimensions from `first` up to `last` reshaped to `sizes`, the last named `name`.
TensorDict reshape_dims(const char* op, const TensorDict& td, size_t first, size_t last,
                        ShapeRef sizes, const Name& name) {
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
  // As a scalar tensor does, an empty batch size takes the dimensions 0 and -1.
  const auto wrapped = [&](int64_t dim) {
    return td.dim() == 0 && (dim == 0 || dim == -1) ? 0 : wrap_dim("flatten", dim, td.dim());
  };
  const size_t first = wrapped(start_dim);
  const size_t last = wrapped(end_dim);
  if (td.dim() == 0) return atleast(td, 1);
  if (first > last)
    fail(ErrorKind::Value, "flatten: start_dim ", start_dim, " comes after end_dim ", end_dim);
  return reshape_dims("flatten", td, first, last + 1,
                      numel(ShapeRef(td.batch_size()).slice(first, last + 1 - first)), {});
}

TensorDict unflatten(const TensorDict& td, int64_t dim, ShapeRef sizes) {
  const size_t at = wrap_dim("unflatten", dim, td.dim());
  if (sizes.empty()) fail(ErrorKind::Runtime, "unflatten: needs at least one size");
  return reshape_dims("unflatten", td, at, at + 1,
                      infer_shape("unflatten", sizes, td.batch_size()[at]), td->header.names[at]);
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
  batch_view.lists_new_dims = true;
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
  batch_view.lists_new_dims = true;
  for (size_t at = 0; at < lead; ++at) batch_view.dims.push_back({.size = shape[at], .step = 0});
  for (size_t at = 0; at < old.size(); ++at) {
    const SymInt& size = shape[lead + at];
    batch_view.keep(at, at + 1);
    if (size.maybe_as_int() == -1 || size == old[at]) continue;
    if (old[at] != 1) refuse();
    batch_view.dims.back().size = size;
    batch_view.dims.back().step = 0;
  }
  for (const BatchView::Dim& dim : batch_view.dims) {
    if (dim.step == 0) check_sizes("expand", dim.size);
  }
  if (!is_ragged(old)) check_sizes("expand", batch_view.batch());
  return viewed("expand", loaded(td), batch_view);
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

TensorDict movedim(const TensorDict& td, c10::IntArrayRef source, c10::IntArrayRef destination) {
  if (source.size() != destination.size())
    fail(ErrorKind::Value, "movedim: the dimensions ", source, " and ", destination,
         " differ in number");
  c10::DimVector order(td.dim(), -1);
  for (size_t i = 0; i < source.size(); ++i) {
    const auto from = static_cast<int64_t>(wrap_dim("movedim", source[i], td.dim()));
    int64_t& place = order[wrap_dim("movedim", destination[i], td.dim())];
    if (place != -1 || std::ranges::count(order, from) > 0)
      fail(ErrorKind::Runtime, "movedim: a dimension is repeated in ", source, " or ", destination);
    place = from;
  }
  for (int64_t dim = 0; std::cmp_less(dim, td.dim()); ++dim) {
    if (std::ranges::count(order, dim) == 0) *std::ranges::find(order, -1) = dim;
  }
  return std::ranges::is_sorted(order) ? td : permute(td, order);
}

TensorDict hide_dim(const TensorDict& td, int64_t dim, TensorFunction hide) {
  const size_t along = wrap_dim("vmap", dim, td.dim());
  BatchView rest(td.batch_size());
  rest.keep(0, along);
  rest.keep(along + 1, td.dim());
  const auto first_value = [&](const ObjectArray& array) {
    const ObjectArray first = leaf::view(array, rest);
    for (const BatchView& piece : array.listed().has(along)
                                      ? leaf::positions_along(td.batch_size(), along)
                                      : std::vector<BatchView>()) {
      if (!leaf::compare(first, leaf::view(array, piece), leaf::Comparison::Equal)
               .all()
               .is_nonzero())
        fail(ErrorKind::Runtime,
             "vmap: non-tensor data differs along the mapped dimension. Leave it out with "
             "exclude().");
    }
    return leaf::copy(first);
  };
  return rebuild(dense(td), {.op = "vmap",
                             .tensor = hide,
                             .objects = first_value,
                             .rank = td.dim(),
                             .batch = rest.batch(),
                             .names = rest.names(td->header.names)});
}

TensorDict show_dim(const TensorDict& td, int64_t dim, const SymInt& size, TensorFunction show) {
  const size_t along = wrap_dim("vmap", dim, td.dim() + 1);
  BatchView longer(td.batch_size());
  longer.keep(0, along);
  longer.dims.push_back({.size = size, .step = 0});
  longer.keep(along, td.dim());
  return rebuild(
      dense(td),
      {.op = "vmap",
       .tensor = show,
       .objects = [&](const ObjectArray& array) { return leaf::copy(leaf::view(array, longer)); },
       .rank = td.dim(),
       .batch = longer.batch(),
       .names = longer.names(td->header.names)});
}

TensorDict atleast(const TensorDict& td, size_t rank) {
  return td.dim() >= rank ? td : atleast(unsqueeze(loaded(td), 0), rank);
}

TensorDict expand_as(const TensorDict& td, const TensorDict& other) {
  const leaf::Router router;
  const leaf::Operator operation("expand");
  const auto on_leaf = [&](const Site&, c10::ArrayRef<Value> values) -> Value {
    if (!values[1].is_tensor()) return values[0];
    return operation(router, {values[0].tensor(), values[1].shape()});
  };
  return apply_op(expand(td, other.batch_size()), Value(other), on_leaf,
                  {.op = "expand_as", .pairing = Pairing::FirstOrMissing});
}

}  // namespace tensorgrove
