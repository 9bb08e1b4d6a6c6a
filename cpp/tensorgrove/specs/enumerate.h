#pragma once

#include "tensorgrove/specs/spec.h"

/// Counts, lists and type-checks the values of a spec. A discrete spec takes the same choice in all
/// its rows: `Categorical(3, shape=[5])` has three values, not 243.
namespace tensorgrove {

/// How many values there are, masks aside. Infinite for a Bounded spec, and exact up to 2^53.
double cardinality(const Spec& spec);

/// Every value, along a new first dimension. With `use_mask`, those that every row's mask allows.
/// Throws for a spec that is not made of choices.
Value enumerate(const Spec& spec, bool use_mask = false);

/// Throws unless each tensor of `value`, which lies at `path`, has its spec's dtype.
void type_check(const Ref<Spec>& spec, const Value& value, const Path& path = {});

/// The built-in versions of those three, which a Python override reaches through `super()`.
double own_cardinality(const Spec& spec);
Value own_enumerate(const Spec& spec, bool use_mask);
void own_type_check(const Ref<Spec>& spec, const Value& value, const Path& path = {});

}  // namespace tensorgrove
