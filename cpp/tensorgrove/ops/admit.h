#pragma once

#include "tensorgrove/core/node.h"

/// The rules that tie entries to their container's batch size, names and device.
namespace tensorgrove {

/// What `parent` would store for `value` at `trail`. That is the value itself where it fits; a
/// container with another batch size or other names is shallow-copied, and anything on another
/// device is moved. Throws if a shape does not start with the batch size, if the key is no field
/// of a tensorclass, or if the result would contain itself or nest too deep. Changes nothing that
/// anyone else can see.
Value admit(const char* op, const Node& parent, const Trail& trail, Value value);

/// The part of `admit` that makes `value` agree with a header.
Value fit(const char* op, const Header& parent, const Trail& trail, Value value);

/// Whether `value` is non-tensor data whose one value is none.
bool is_none(const Value& value);

/// Whether storing `value` sets a field of a tensorclass to none, and so removes its entry.
bool clears_field(const Node& parent, const Value& value);

/// The part of `admit` that refuses cycles and nesting past kMaxDepth.
void check_nesting(const char* op, const Node& parent, const Trail& trail, const Node& child);

/// Gives an unnamed `parent` the names of a `child` that it has just stored.
void adopt_names(const TensorDict& parent, const Value& child);

/// Changes the batch size in place, and that of nested containers that no longer start with it.
/// Throws, and changes nothing, if a tensor does not fit.
void set_batch_size(const TensorDict& td, ShapeRef batch);

/// Sets the batch size to the longest shape, of at most `max_dims`, that all entries start with.
/// With `keeps_long`, a nested container that has that many already stays as it is.
TensorDict auto_batch_size_(const TensorDict& td, size_t max_dims = SIZE_MAX,
                            bool keeps_long = false);

/// Names the batch dimensions in place, in nested containers too. Takes one item for each.
void set_names(const TensorDict& td, std::vector<Name> names);

/// Forgets the device in place, in nested containers too, so that entries may be anywhere.
TensorDict clear_device_(const TensorDict& td);

/// Gives each container the device that all tensors in it are on, or none if they differ.
TensorDict auto_device_(const TensorDict& td);

}  // namespace tensorgrove
