#pragma once

#include "tensorgrove/specs/spec.h"

/// Questions about all the values of a spec. A spec of choices takes the same choice in all its
/// rows: `Categorical(3, shape=[5])` has three values, not 243.
namespace tensorgrove {

/// How many values there are, masks aside. Infinite for a Bounded spec, and exact up to 2^53.
double cardinality(const Spec& spec);

/// Every value, along a new first dimension. With `use_mask`, those that every row's mask allows.
/// Throws for a spec that is not made of choices.
Value enumerate(const Spec& spec, bool use_mask = false);

/// Throws unless each tensor of `value`, which lies at `path`, has its spec's dtype.
void type_check(const Ref<Spec>& spec, const Value& value, const Path& path = {});

/// The same three without the host's override of `spec` itself, which reaches them as its base's.
double own_cardinality(const Spec& spec);
Value own_enumerate(const Spec& spec, bool use_mask);
void own_type_check(const Ref<Spec>& spec, const Value& value, const Path& path = {});

}  // namespace tensorgrove
