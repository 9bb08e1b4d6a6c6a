#include "tensorgrove/specs/one_hot.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/specs/stacked.h"
#include "tensorgrove/specs/tracing.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove {
namespace {

/// The specs along the first dimension, if they differ in their numbers of options.
std::vector<Ref<DiscreteSpec>> unlike_rows(const Ref<DiscreteSpec>& spec) {
  const Tensor& nvec = spec->nvec();
  const OutsideTrace outside(nvec);
  if (!nvec.defined() || nvec.cpu().eq(constant(spec->counts())).all().is_nonzero()) return {};
  return c10::fmap(unbind(spec, 0),
                   [](const Ref<Spec>& row) { return Ref(static_cast<DiscreteSpec*>(row.get())); });
}

}  // namespace

Ref<Spec> one_hot_spec_of(const Ref<DiscreteSpec>& spec) {
  const std::vector<Ref<DiscreteSpec>> rows = unlike_rows(spec);
  return rows.empty() ? Ref<Spec>(spec->to_one_hot_spec())
                      : stack(c10::fmap(rows, one_hot_spec_of));
}

Tensor to_one_hot(const Ref<DiscreteSpec>& spec, const Tensor& value) {
  if (spec->is_one_hot()) return value;
  const std::vector<Ref<DiscreteSpec>> rows = unlike_rows(spec);
  if (rows.empty()) return spec->to_one_hot_spec()->encode(value).tensor();
  const int64_t dim = value.dim() - std::ssize(spec->shape());
  if (dim < 0 || value.size(dim) != std::ssize(rows)) {
    fail(ErrorKind::Runtime, "to_one_hot: the value's shape ", value.sizes(),
         " does not end in the spec's, ", c10::IntArrayRef(spec->shape()));
  }
  std::vector<Tensor> parts = value.unbind(dim);
  for (size_t at = 0; at < parts.size(); ++at) parts[at] = to_one_hot(rows[at], parts[at]);
  const bool is_flat = std::ranges::none_of(parts, &Tensor::is_nested);
  const auto is_like_first = [&](const Tensor& part) { return part.sizes() == parts[0].sizes(); };
  if (is_flat && std::ranges::all_of(parts, is_like_first)) return aten::stack(parts, dim);
  if (!is_flat || dim > 0) {
    fail(ErrorKind::Runtime,
         "to_one_hot: the one-hot rows differ in length, which a tensor allows "
         "along its first dimension only. Convert each row with its own spec.");
  }
  return leaf::nest(parts, at::kStrided);
}

}  // namespace tensorgrove
