#pragma once

#include <vector>

#include "tensorgrove/core/node.h"

/// Reading and writing along batch dimensions, by the rules of torch's indexing.
namespace tensorgrove {

/// `td[where]`: views for integers and slices, copies once a tensor takes part. Whole
/// slices and an ellipsis return `td` itself.
TensorDict index(const TensorDict& td, IndexRef where);

/// The entry at `path`, indexed. The index may reach past the batch dimensions. Of a lazy stack,
/// only the members that it picks need to have the entry.
Value get_at(const TensorDict& td, const Path& path, IndexRef where);

/// `td[where] = source`, whole or not at all. The leaves of a container go to the entries with the
/// same keys, which are created at full size, as zeros or none, if they are missing. A tensor goes
/// to every tensor. Sources are broadcast and cast.
void assign(const TensorDict& td, IndexRef where, const Value& source);
void assign(const TensorDict& td, IndexRef where, const at::Scalar& source);

/// A view for each position along `dim`, without that dimension.
std::vector<TensorDict> unbind(const TensorDict& td, int64_t dim);

/// Views of consecutive pieces along `dim`, each `size` long but perhaps the last.
std::vector<TensorDict> split(const TensorDict& td, const SymInt& size, int64_t dim = 0);
/// Views of consecutive pieces of the given sizes, which must add up.
std::vector<TensorDict> split_with_sizes(const TensorDict& td, ShapeRef sizes, int64_t dim = 0);
/// At most `count` pieces of equal size, but perhaps the last.
std::vector<TensorDict> chunk(const TensorDict& td, int64_t count, int64_t dim = 0);
/// Exactly `count` pieces, whose sizes differ by one at most.
std::vector<TensorDict> tensor_split(const TensorDict& td, int64_t count, int64_t dim = 0);
/// The pieces between `bounds`.
std::vector<TensorDict> tensor_split(const TensorDict& td, ShapeRef bounds, int64_t dim = 0);

/// A view of `length` positions from `start` on.
TensorDict narrow(const TensorDict& td, int64_t dim, const SymInt& start, const SymInt& length);

}  // namespace tensorgrove
