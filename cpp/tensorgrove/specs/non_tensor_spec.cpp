#include "tensorgrove/specs/non_tensor_spec.h"

#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/rebatch.h"

namespace tensorgrove {

Value NonTensorSpec::own_full(c10::IntArrayRef lead, int64_t /*fill*/) const {
  const c10::DimVector sizes = sample_shape(lead);
  const size_t rank = sizes.size() - std::min(sizes.size(), feature_dims_.value_or(sizes.size()));
  const int64_t count = c10::multiply_integers(c10::IntArrayRef(sizes).slice(0, rank));
  if (rank == 0 || count == 0)
    return non_tensor(example_, {.batch = to_shape(sizes), .device = device_});
  const TensorDict row = non_tensor(
      example_, {.batch = to_shape(c10::IntArrayRef(sizes).slice(rank)), .device = device_});
  return reshape(stack(std::vector(count, row), 0), to_shape(sizes));
}

void NonTensorSpec::refit(c10::IntArrayRef shape, const SpecOptions& /*options*/) {
  const NonTensorSpec checked(shape);
}

Value NonTensorSpec::own_encode(const Value& raw) const {
  if (!raw.is_non_tensor())
    fail(ErrorKind::Type, "encode: a NonTensor spec takes non-tensor data, got ",
         raw.description());
  const NonTensorNode& leaf = as_non_tensor(raw.node());
  return leaf.is_stack()
             ? raw
             : non_tensor(leaf.front(), {.batch = to_shape(sample_shape()), .device = device_});
}

Ref<Spec> NonTensorSpec::own_rebuilt(const TensorDict& parameters,
                                     const leaf::Destination& destination) const {
  return make_ref<NonTensorSpec>(
      with_dynamic_sizes(pinned(parameters.batch_size())), example_,
      SpecOptions{.dtype = dtype(), .device = options_at(destination).device}, feature_dims_);
}

bool NonTensorSpec::equals(const Spec& other) const {
  const auto* theirs = dynamic_cast<const NonTensorSpec*>(&other);
  return theirs != nullptr && Spec::equals(other) && example_.equals(theirs->example_);
}

}  // namespace tensorgrove
