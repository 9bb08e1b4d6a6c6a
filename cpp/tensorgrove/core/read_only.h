#pragma once

#include <string>

#include "tensorgrove/core/node.h"

/// Leaves that were read from a store. A write to one would not reach the store, so it is refused.
namespace tensorgrove {

/// Marks `leaf` as a read-only copy from the store named `store`. Its views are read-only too.
void make_read_only(const Value& leaf, const std::string& store);

/// The store that `make_read_only` named for the memory of `tensor`, or null.
const std::string* store_of(const Tensor& tensor);

/// Throws if `tensor` is such a read-only copy.
void check_not_read_only(const Tensor& tensor);

}  // namespace tensorgrove
