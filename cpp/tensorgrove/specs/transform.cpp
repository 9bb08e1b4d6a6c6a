#include "tensorgrove/specs/transform.h"

#include "tensorgrove/leaf/selection.h"
#include "tensorgrove/leaf/wide_unsigned.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/specs/stacked.h"
#include "tensorgrove/specs/tracing.h"

namespace tensorgrove {
namespace {

/// `shape` without the trailing dimensions that the spec holds fixed, which it must repeat.
Shape free_part(const char* op, const Spec& spec, const TensorDict& parameters, ShapeRef shape) {
  const size_t fixed = spec.shape().size() - parameters.dim();
  const c10::IntArrayRef ending = c10::IntArrayRef(spec.shape()).slice(parameters.dim());
  const auto repeats = [](int64_t own, const SymInt& size) { return size == own || size == -1; };
  if (shape.size() < fixed ||
      !std::equal(ending.rbegin(), ending.rend(), shape.rbegin(), repeats)) {
    fail(ErrorKind::Value, op, ": the shape ", shape, " must end in ", c10::Join(", ", ending),
         " for a ", spec.class_name(), " spec");
  }
  Shape free = to_shape(shape.slice(0, shape.size() - fixed));
  // A dynamic size is 1 in the parameters.
  for (size_t back = 1; back <= std::min(free.size(), parameters.dim()); ++back) {
    SymInt& size = free[free.size() - back];
    if (spec.shape()[parameters.dim() - back] == kRagged && size == kRagged) size = 1;
  }
  return free;
}

/// `dim` counted from the front. Throws if the spec holds that dimension fixed.
int64_t free_dim(const char* op, const Spec& spec, const TensorDict& parameters, int64_t dim) {
  const size_t at = wrap_dim(op, dim, spec.shape().size());
  if (at >= parameters.dim()) {
    fail(ErrorKind::Value, op, ": dimension ", dim, " of a ", spec.class_name(), " spec of shape ",
         c10::IntArrayRef(spec.shape()), " cannot change");
  }
  return static_cast<int64_t>(at);
}

/// An empty container like `parameters`, but with 2 instead of 1 for each dynamic size.
TensorDict probe_for(const Spec& spec, const TensorDict& parameters) {
  Shape batch = parameters.batch_size();
  for (size_t at = 0; at < batch.size(); ++at)
    batch[at] = spec.shape()[at] == kRagged ? 2 : batch[at];
  return make_node({.batch = batch});
}

/// The spec with `change` applied to its parameters. To find where dynamic sizes end up, it applies
/// `change` to a probe too, and sees which sizes differ.
Ref<Spec> changed(const Ref<Spec>& spec, const TensorDict& parameters,
                  c10::function_ref<TensorDict(const TensorDict&)> change) {
  const TensorDict outcome = change(parameters);
  Ref<Spec> result = spec->rebuilt(outcome, {});
  if (!result || !spec->is_dynamic()) return result;
  c10::DimVector lead = pinned(outcome.batch_size());
  const c10::DimVector probed = pinned(change(probe_for(*spec, parameters)).batch_size());
  for (size_t at = 0; at < lead.size(); ++at) {
    if (lead[at] == probed[at]) continue;
    if (lead[at] != 1) {
      fail(ErrorKind::Index, "a size that varies in the shape ", c10::IntArrayRef(spec->shape()),
           " can be kept or dropped, but not cut or merged");
    }
    lead[at] = kRagged;
  }
  result->mark_dynamic(lead);
  return result;
}

/// Applies `change` to each member and restacks. It passes `dim` as the members count it.
Ref<Spec> in_members(const StackedSpec& stacked, int64_t dim,
                     c10::function_ref<Ref<Spec>(const Ref<Spec>&, int64_t)> change) {
  std::vector<Ref<Spec>> members = stacked.members();
  for (Ref<Spec>& member : members) member = member ? change(member, dim - 1) : member;
  return make_ref<StackedSpec>(std::move(members), stacked.dim());
}

}  // namespace

Ref<Spec> clone(const Ref<Spec>& spec) {
  const OutsideTrace outside(*spec);
  return spec->rebuilt(clone(spec->parameters()), {});
}

Ref<Spec> to(const Ref<Spec>& spec, const leaf::Destination& destination) {
  const OutsideTrace outside(*spec);
  const bool moves = destination.device && destination.device != spec->device();
  const bool casts = destination.dtype && destination.dtype != spec->dtype();
  return moves || casts ? spec->rebuilt(spec->parameters(), destination) : spec;
}

Ref<Spec> index(const Ref<Spec>& spec, IndexRef where) {
  const TensorDict parameters = spec->parameters();
  const auto pick = [&](const TensorDict& td) { return index(td, where); };
  if (parameters.dim() == spec->shape().size() || spec->class_name() == "Stacked")
    return changed(spec, parameters, pick);
  // The index is resolved against the whole shape, and must leave the last dimension as it is.
  const leaf::Selection selection(leaf::Router(),
                                  concat(parameters.batch_size(), {spec->shape().back()}), where);
  const leaf::BatchView& view = selection.view();
  const auto last = static_cast<int64_t>(parameters.dim());
  if (view.dims.empty() || view.dims.back().source != last || view.dims.back().sliced ||
      selection.tensors().size() == view.dims.size()) {
    fail(ErrorKind::Index, "the last dimension of a ", spec->class_name(),
         " spec cannot be indexed");
  }
  // So it either stops short of that dimension, or ends in a whole slice for it.
  const bool has_ellipsis = std::ranges::any_of(
      where, [](const IndexItem& item) { return std::holds_alternative<Ellipsis>(item); });
  const bool names_last = !where.empty() && std::holds_alternative<Slice>(where.back()) &&
                          (has_ellipsis || leaf::dims_taken(where) == spec->shape().size());
  if (names_last) where = where.slice(0, where.size() - 1);
  return changed(spec, parameters, pick);
}

Ref<Spec> expand(const Ref<Spec>& spec, ShapeRef shape) {
  const OutsideTrace outside(*spec);
  const TensorDict parameters = spec->parameters();
  const auto refuse = [&] {
    fail(ErrorKind::Value, "expand: a spec of shape ", c10::IntArrayRef(spec->shape()),
         " cannot be expanded to ", shape);
  };
  Shape batch = free_part("expand", *spec, parameters, shape);
  c10::DimVector lead = pinned(shape.slice(0, batch.size()));
  if (lead.size() < parameters.dim()) refuse();
  const size_t added = lead.size() - parameters.dim();
  for (size_t at = 0; at < lead.size(); ++at) {
    const int64_t own = at < added ? 1 : spec->shape()[at - added];
    if (own == kRagged && lead[at] != kRagged) refuse();
    // As for tensors, -1 keeps a size. But a size of 1, or a new one, becomes dynamic.
    if (lead[at] == kRagged && own != 1) lead[at] = own;
    batch[at] = lead[at] == kRagged ? 1 : lead[at];
  }
  Ref<Spec> result;
  try {
    result = spec->rebuilt(expand(parameters, batch), {});
  } catch (const Error&) {
    refuse();
  }
  result->mark_dynamic(lead);
  return result;
}

Ref<Spec> reshape(const Ref<Spec>& spec, ShapeRef shape) {
  const OutsideTrace outside(*spec);
  const TensorDict parameters = spec->parameters();
  return spec->rebuilt(reshape(parameters, free_part("reshape", *spec, parameters, shape)), {});
}

Ref<Spec> flatten(const Ref<Spec>& spec, int64_t start_dim, int64_t end_dim) {
  const OutsideTrace outside(*spec);
  const TensorDict parameters = spec->parameters();
  const int64_t start = free_dim("flatten", *spec, parameters, start_dim);
  const int64_t end = free_dim("flatten", *spec, parameters, end_dim);
  return changed(spec, parameters, [&](const TensorDict& td) { return flatten(td, start, end); });
}

Ref<Spec> unflatten(const Ref<Spec>& spec, int64_t dim, ShapeRef sizes) {
  const OutsideTrace outside(*spec);
  const TensorDict parameters = spec->parameters();
  const int64_t at = free_dim("unflatten", *spec, parameters, dim);
  return changed(spec, parameters, [&](const TensorDict& td) { return unflatten(td, at, sizes); });
}

Ref<Spec> index_select(const Ref<Spec>& spec, int64_t dim, const Tensor& positions) {
  const TensorDict parameters = spec->parameters();
  if (positions.dim() > 1 || !c10::isIntegralType(positions.scalar_type(), /*includeBool=*/false))
    fail(ErrorKind::Index, "index_select: the index must be a vector of integers");
  std::vector<IndexItem> where(free_dim("index_select", *spec, parameters, dim), Slice());
  where.emplace_back(leaf::as_positions(positions.reshape({positions.numel()})));
  return changed(spec, parameters, [&](const TensorDict& td) { return index(td, where); });
}

Ref<Spec> squeeze(const Ref<Spec>& spec, std::optional<int64_t> dim) {
  const OutsideTrace outside(*spec);
  const TensorDict parameters = spec->parameters();
  if (dim) dim = wrap_dim("squeeze", *dim, spec->shape().size());
  if (dim && spec->shape()[*dim] == kRagged) return spec;
  if (dim && std::cmp_greater_equal(*dim, parameters.dim())) {
    const StackedSpec* stacked = as_stacked(spec);
    if (stacked == nullptr) return spec;
    return in_members(*stacked, *dim,
                      [](const Ref<Spec>& member, int64_t at) { return squeeze(member, at); });
  }
  return changed(spec, parameters, [&](TensorDict td) {
    if (dim || !spec->is_dynamic()) return squeeze(td, dim);
    for (auto at = static_cast<int64_t>(td.dim()); at-- > 0;)
      td = spec->shape()[at] == 1 ? squeeze(td, at) : td;
    return td;
  });
}

Ref<Spec> unsqueeze(const Ref<Spec>& spec, int64_t dim) {
  const OutsideTrace outside(*spec);
  const auto at = static_cast<int64_t>(wrap_dim("unsqueeze", dim, spec->shape().size() + 1));
  if (const StackedSpec* stacked = as_stacked(spec);
      stacked != nullptr && std::cmp_greater(at, stacked->dim())) {
    return in_members(*stacked, at,
                      [](const Ref<Spec>& member, int64_t own) { return unsqueeze(member, own); });
  }
  return changed(spec, spec->parameters(), [&](const TensorDict& td) { return unsqueeze(td, at); });
}

std::vector<Ref<Spec>> unbind(const Ref<Spec>& spec, int64_t dim) {
  const OutsideTrace outside(*spec);
  const TensorDict parameters = spec->parameters();
  const int64_t at = free_dim("unbind", *spec, parameters, dim);
  c10::DimVector lead(c10::IntArrayRef(spec->shape()).slice(0, parameters.dim()));
  lead.erase(lead.begin() + at);
  std::vector<Ref<Spec>> specs;
  for (const TensorDict& part : unbind(parameters, at)) {
    specs.push_back(spec->rebuilt(part, {}));
    if (specs.back()) specs.back()->mark_dynamic(lead);
  }
  return specs;
}

}  // namespace tensorgrove
