#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/leaf/route.h"

/// The rules that tie entries to their container's batch size, names and device.
namespace tensorgrove {

/// What `parent` would store for `value` at `trail`. That is the value itself where it fits; a
/// container with another batch size or other names is shallow-copied, and anything on another
/// device is moved. Throws if a shape does not start with the batch size, if the key is no field
/// of a tensorclass, or if the result would contain itself or nest too deep. Changes nothing that
/// anyone else can see.
Value validate_entry(const char* op, const Node& parent, const Trail& trail, Value value);

/// The part of `validate_entry` that makes `value` agree with a header.
Value fit(const char* op, const Header& parent, const Trail& trail, Value value);

/// Whether `value` is a tensor that `fit` would return as it is. A fast test for the common case.
inline bool fits_already(const Header& parent, const Value& value) {
  const Tensor& tensor = value.tensor();
  return value.is_tensor() && !tensor.is_nested() &&
         starts_with(tensor.sym_sizes(), parent.batch) &&
         (!parent.device || tensor.device() == *parent.device) && !leaf::is_unbatched(tensor);
}

/// Whether `value` is non-tensor data whose one value is none.
bool is_none(const Value& value);

/// Whether storing `value` sets a field of a tensorclass to none, and so removes its entry.
bool clears_field(const Node& parent, const Value& value);

/// The part of `validate_entry` that refuses cycles and nesting past kMaxDepth.
void check_nesting(const char* op, const Node& parent, const Trail& trail, const Node& child);

/// Gives an unnamed `parent` the names of a `child` that it has just stored.
void adopt_names(const TensorDict& parent, const Value& child);

/// Throws unless `tensor`, the entry at `trail`, fits the batch size.
void check_tensor(const char* op, const Trail& trail, const Tensor& tensor, ShapeRef batch);
[[noreturn]] void fail_shape(const char* op, const Trail& trail, ShapeRef shape, ShapeRef batch);

}  // namespace tensorgrove
