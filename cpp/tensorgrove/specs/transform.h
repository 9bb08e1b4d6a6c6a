#pragma once

#include "tensorgrove/specs/spec.h"

/// New specs from old ones. Shapes are a spec's whole shape, as for the values that it describes;
/// the last dimension of a one-hot spec cannot change.
namespace tensorgrove {

/// A deep copy, unlocked.
Ref<Spec> clone(const Ref<Spec>& spec);
/// The spec on another device or with another dtype. It is `spec` itself if nothing changes.
Ref<Spec> to(const Ref<Spec>& spec, const leaf::Destination& destination);

Ref<Spec> index(const Ref<Spec>& spec, IndexRef where);
Ref<Spec> expand(const Ref<Spec>& spec, ShapeRef shape);
Ref<Spec> reshape(const Ref<Spec>& spec, ShapeRef shape);
Ref<Spec> flatten(const Ref<Spec>& spec, int64_t start_dim, int64_t end_dim);
Ref<Spec> unflatten(const Ref<Spec>& spec, int64_t dim, ShapeRef sizes);
Ref<Spec> index_select(const Ref<Spec>& spec, int64_t dim, const Tensor& positions);
Ref<Spec> squeeze(const Ref<Spec>& spec, std::optional<int64_t> dim = std::nullopt);
Ref<Spec> unsqueeze(const Ref<Spec>& spec, int64_t dim);
std::vector<Ref<Spec>> unbind(const Ref<Spec>& spec, int64_t dim);

}  // namespace tensorgrove
