#pragma once

#include "tensorgrove/specs/discrete.h"

namespace tensorgrove {

/// The same choices, one-hot. The rows of a MultiCategorical may differ in their numbers of
/// options, and then give a stack of specs.
Ref<Spec> one_hot_spec_of(const Ref<DiscreteSpec>& spec);

/// A value of `spec` as a value of `one_hot_spec_of(spec)`.
Tensor to_one_hot(const Ref<DiscreteSpec>& spec, const Tensor& value);

}  // namespace tensorgrove
