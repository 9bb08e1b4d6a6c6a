#pragma once

#include "runtime/values.h"

/// Conversions that know where a value is going. A Python float becomes a tensor of the default
/// dtype only if that loses nothing which its target could keep.
namespace tensorgrove::python {

/// `as_value`, for a write into `target`: an entry, a container with the same keys, or nothing.
Value as_value_for(const Value& target, nb::handle object);

/// `as_source`, for a write into `target`.
TensorDict as_source_for(const char* op, const TensorDict& target, nb::handle object);

/// A mapping as the operand of arithmetic with `td`. Only for float64 entries do floats stay
/// double.
TensorDict as_operand_for(const TensorDict& td, nb::handle mapping);

/// The entry at `path` as such a target, which for a lazy stack is that of a member.
Value target_at(const TensorDict& td, PathRef path);

}  // namespace tensorgrove::python
