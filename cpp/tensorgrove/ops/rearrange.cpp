#include "tensorgrove/ops/rearrange.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/leaf/untraced.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/detail/lazy_index.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/rebatch.h"

namespace tensorgrove {
namespace {

/// `index`, but the result never shares with `td`: a lazy stack's members are copied too. Under a
/// tracer `where` holds fake tensors, so `for_objects` gives a real index for non-tensor data.
TensorDict take(const char* op, const TensorDict& td, IndexRef where,
                const std::function<Index()>& for_objects = {}) {
  const leaf::Router router;
  const auto copy_members = [&](const TensorDict& lazy) {
    return rebuild(index_lazy(lazy, leaf::expand_ellipsis(td.batch_size(), where)),
                   {.op = op,
                    .tensor =
                        [&](const Tensor& tensor) {
                          return leaf::is_unbatched(tensor) ? tensor : leaf::clone(router, tensor);
                        },
                    .objects = leaf::copy});
  };
  if (td->is_lazy()) return copy_members(td);
  const leaf::Selection selection(router, td.batch_size(), where);
  const auto take_objects = [&](const ObjectArray& array) {
    if (!for_objects || router.can_allocate() || array.is_uniform())
      return leaf::take(array, selection);
    const Shape batch = to_shape(pinned(td.batch_size()));
    const leaf::Untraced untraced;
    return leaf::take(array, leaf::Selection(leaf::Router(), batch, for_objects()));
  };
  return rebuild(
      td, {.op = op,
           .tensor = [&](const Tensor& tensor) { return leaf::take(router, tensor, selection); },
           .objects = take_objects,
           .lazy = copy_members,
           .rank = td.dim(),
           .batch = selection.batch(),
           .names = selection.names(td->header.names)});
}

Tensor positions_of(const char* op, const TensorDict& td, size_t dim) {
  const SymInt& size = td.batch_size()[dim];
  return aten::arange(size.is_symbolic() ? size : SymInt(length_of(op, td, dim)), at::kLong);
}

/// `td` with its rows along `dim` in the order into which `arrange` puts their positions.
TensorDict rearranged(const char* op, const TensorDict& td, size_t dim,
                      c10::function_ref<Tensor(const Tensor&)> arrange) {
  return take(op, td, along_dim(dim, arrange(positions_of(op, td, dim))), [&] {
    return along_dim(dim, arrange(aten::arange(length_of(op, td, dim), at::kLong)));
  });
}

/// `result`, or a copy of `td` if no step was needed, with the lock of `td`.
TensorDict as_new_result(const TensorDict& result, const TensorDict& td) {
  return inherit_lock(result.is(td) ? clone(td) : result, td);
}

void check_integers(const char* op, const Tensor& positions) {
  if (!c10::isIntegralType(positions.scalar_type(), /*includeBool=*/false) ||
      leaf::is_mask(positions))
    fail(ErrorKind::Runtime, op, ": expected a tensor of integers, got ",
         dtype_name(positions.scalar_type()));
}

}  // namespace

TensorDict index_select(const TensorDict& td, int64_t dim, const Tensor& positions) {
  check_integers("index_select", positions);
  return take("index_select", td,
              along_dim(wrap_dim("index_select", dim, td.dim()), positions.reshape({-1})));
}

TensorDict gather(const TensorDict& td, int64_t dim, const Tensor& positions) {
  check_integers("gather", positions);
  const size_t along = wrap_dim("gather", dim, td.dim(), ErrorKind::Runtime);
  if (std::cmp_greater(positions.dim(), td.dim()) || std::cmp_less_equal(positions.dim(), along)) {
    fail(ErrorKind::Runtime, "gather: an index of shape ", positions.sym_sizes(),
         " does not fit dimension ", dim, " of the batch size ", ShapeRef(td.batch_size()));
  }
  Index where;
  for (int64_t at = 0; at < positions.dim(); ++at) {
    // A dimension of size one is spread over the batch's.
    const bool is_whole = positions.sym_size(at) == 1;
    const Tensor own = aten::arange(is_whole ? td.batch_size()[at] : positions.sym_size(at),
                                    positions.options().dtype(at::kLong));
    where.emplace_back(std::cmp_equal(at, along)
                           ? positions
                           : leaf::aligned(leaf::Router(), own, positions.dim() - at));
  }
  TensorDict result = take("gather", td, where);
  if (!td->header.names.empty()) set_names(result, td->header.names.list(td.dim()));
  return result;
}

TensorDict masked_select(const TensorDict& td, const Tensor& mask) {
  if (!leaf::is_mask(mask)) fail(ErrorKind::Runtime, "masked_select: the mask must be boolean");
  Tensor flags = mask;
  while (std::cmp_greater(flags.dim(), td.dim()) && flags.size(-1) == 1) flags = flags.squeeze(-1);
  return take("masked_select", td, IndexItem(flags));
}

TensorDict flip(const TensorDict& td, c10::IntArrayRef dims) {
  TensorDict result = td;
  DimSet seen;
  for (const int64_t dim : dims) {
    const size_t along = wrap_dim("flip", dim, td.dim());
    if (seen.has(along)) fail(ErrorKind::Runtime, "flip: a dimension is repeated in ", dims);
    seen.add(along);
    result = rearranged("flip", result, along, [](const Tensor& rows) { return rows.flip(0); });
  }
  return as_new_result(result, td);
}

TensorDict roll(const TensorDict& td, c10::IntArrayRef shifts, c10::IntArrayRef dims) {
  if (dims.empty() && shifts.size() == 1) {
    TensorDict rolled = copy(reshape(roll(flatten(td), shifts, {0}), td.batch_size()));
    set_names(rolled, td->header.names.list(td.dim()));
    return inherit_lock(rolled, td);
  }
  if (shifts.size() != dims.size() || shifts.empty())
    fail(ErrorKind::Runtime, "roll: the shifts ", shifts, " do not match the dimensions ", dims);
  TensorDict result = td;
  for (size_t i = 0; i < dims.size(); ++i) {
    const size_t along = wrap_dim("roll", dims[i], td.dim());
    result =
        rearranged("roll", result, along, [&](const Tensor& rows) { return rows.roll(shifts[i]); });
  }
  return as_new_result(result, td);
}

TensorDict rot90(const TensorDict& td, int64_t turns, c10::IntArrayRef dims) {
  const auto wrapped = [&](size_t i) {
    return wrap_dim("rot90", dims[i], td.dim(), ErrorKind::Runtime);
  };
  if (dims.size() != 2 || wrapped(0) == wrapped(1))
    fail(ErrorKind::Runtime, "rot90: needs two different dimensions, got ", dims);
  switch (((turns % 4) + 4) % 4) {
    case 1:
      return transpose(flip(td, dims[1]), dims[0], dims[1]);
    case 2:
      return flip(td, dims);
    case 3:
      return transpose(flip(td, dims[0]), dims[0], dims[1]);
    default:
      return as_new_result(td, td);
  }
}

TensorDict repeat(const TensorDict& td, c10::IntArrayRef counts) {
  if (counts.size() != td.dim())
    fail(ErrorKind::Value, "repeat: needs a count for each dimension of ",
         ShapeRef(td.batch_size()), ", got ", counts);
  check_sizes("repeat", to_shape(counts));
  TensorDict result = td;
  for (size_t dim = 0; dim < counts.size(); ++dim) {
    if (counts[dim] == 1) continue;
    result = rearranged("repeat", result, dim,
                        [&](const Tensor& rows) { return rows.repeat(counts[dim]); });
  }
  return as_new_result(result, td);
}

TensorDict tile(const TensorDict& td, c10::IntArrayRef counts) {
  c10::DimVector all(td.dim() - std::min(td.dim(), counts.size()), 1);
  all.append(counts.begin(), counts.end());
  const Index new_dims(all.size() - td.dim(), NewAxis());
  return repeat(index(td, new_dims), all);
}

TensorDict repeat_interleave(const TensorDict& td, const Tensor& counts,
                             std::optional<int64_t> dim) {
  if (!dim || td.dim() == 0)
    return repeat_interleave(td.dim() == 1 ? td : flatten(td), counts, dim.value_or(0));
  check_integers("repeat_interleave", counts);
  const size_t along = wrap_dim("repeat_interleave", *dim, td.dim());
  if (counts.dim() == 0 && counts.scalar_type() == at::kLong && leaf::Router().readable(counts)) {
    const auto each = [count = *counts.const_data_ptr<int64_t>()](const Tensor& rows) {
      return rows.repeat_interleave(count);
    };
    return inherit_lock(rearranged("repeat_interleave", td, along, each), td);
  }
  const Tensor positions = positions_of("repeat_interleave", td, along).to(counts.device());
  return inherit_lock(
      take("repeat_interleave", td, along_dim(along, positions.repeat_interleave(counts, 0))), td);
}

}  // namespace tensorgrove
