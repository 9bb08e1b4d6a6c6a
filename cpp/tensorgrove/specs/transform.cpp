#include "tensorgrove/specs/transform.h"

#include "tensorgrove/leaf/selection.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/rebatch.h"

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
  // A size that varies is one in the parameters.
  for (size_t back = 1; back <= std::min(free.size(), parameters.dim()); ++back) {
    SymInt& size = free[free.size() - back];
    if (spec.shape()[parameters.dim() - back] == kRagged && size == kRagged) size = 1;
  }
  return free;
}

}  // namespace

Ref<Spec> clone(const Ref<Spec>& spec) { return spec->rebuilt(clone(spec->parameters()), {}); }

Ref<Spec> to(const Ref<Spec>& spec, const leaf::Destination& destination) {
  const bool moves = destination.device && destination.device != spec->device();
  const bool casts = destination.dtype && destination.dtype != spec->dtype();
  return moves || casts ? spec->rebuilt(spec->parameters(), destination) : spec;
}

Ref<Spec> index(const Ref<Spec>& spec, IndexRef where) {
  const TensorDict parameters = spec->parameters();
  if (parameters.dim() == spec->shape().size() || spec->class_name() == "Stacked")
    return spec->rebuilt(index(parameters, where), {});
  // The index is resolved against the whole shape, and must leave the last dimension as it is.
  const leaf::Selection selection(leaf::Router(), to_shape(spec->shape()), where);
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
  return spec->rebuilt(index(parameters, names_last ? where.slice(0, where.size() - 1) : where),
                       {});
}

Ref<Spec> expand(const Ref<Spec>& spec, ShapeRef shape) {
  const TensorDict parameters = spec->parameters();
  const Shape batch = free_part("expand", *spec, parameters, shape);
  try {
    return spec->rebuilt(expand(parameters, batch), {});
  } catch (const Error&) {
    fail(ErrorKind::Value, "expand: a spec of shape ", c10::IntArrayRef(spec->shape()),
         " cannot be expanded to ", shape);
  }
}

Ref<Spec> reshape(const Ref<Spec>& spec, ShapeRef shape) {
  const TensorDict parameters = spec->parameters();
  return spec->rebuilt(reshape(parameters, free_part("reshape", *spec, parameters, shape)), {});
}

Ref<Spec> squeeze(const Ref<Spec>& spec, std::optional<int64_t> dim) {
  const TensorDict parameters = spec->parameters();
  if (dim) dim = wrap_dim("squeeze", *dim, spec->shape().size());
  if (dim && std::cmp_greater_equal(*dim, parameters.dim())) return spec;
  return spec->rebuilt(squeeze(parameters, dim), {});
}

Ref<Spec> unsqueeze(const Ref<Spec>& spec, int64_t dim) {
  const auto at = static_cast<int64_t>(wrap_dim("unsqueeze", dim, spec->shape().size() + 1));
  return spec->rebuilt(unsqueeze(spec->parameters(), at), {});
}

std::vector<Ref<Spec>> unbind(const Ref<Spec>& spec, int64_t dim) {
  const auto at = static_cast<int64_t>(wrap_dim("unbind", dim, spec->shape().size()));
  std::vector<Ref<Spec>> specs;
  for (const TensorDict& part : unbind(spec->parameters(), at))
    specs.push_back(spec->rebuilt(part, {}));
  return specs;
}

}  // namespace tensorgrove
