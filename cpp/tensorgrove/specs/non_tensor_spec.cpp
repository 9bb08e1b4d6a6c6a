#include "tensorgrove/specs/non_tensor_spec.h"

namespace tensorgrove {

Value NonTensorSpec::full(c10::IntArrayRef lead, int64_t /*fill*/) const {
  return non_tensor(example_, {.batch = to_shape(shape_after(lead)), .device = device_});
}

Value NonTensorSpec::encode(const Value& raw) const {
  if (!raw.is_non_tensor())
    fail(ErrorKind::Type, "encode: a NonTensor spec takes non-tensor data, got ",
         raw.description());
  const NonTensorNode& leaf = as_non_tensor(raw.node());
  return leaf.is_stack()
             ? raw
             : non_tensor(leaf.front(), {.batch = to_shape(shape_after()), .device = device_});
}

Ref<Spec> NonTensorSpec::rebuilt(const TensorDict& parameters,
                                 const leaf::Destination& destination) const {
  return make_ref<NonTensorSpec>(
      as_dynamic_as_this(pinned(parameters.batch_size())), example_,
      SpecOptions{.dtype = dtype(), .device = destination.device ? destination.device : device_});
}

bool NonTensorSpec::equals(const Spec& other) const {
  const auto* theirs = dynamic_cast<const NonTensorSpec*>(&other);
  return theirs != nullptr && Spec::equals(other) && example_.equals(theirs->example_);
}

}  // namespace tensorgrove
