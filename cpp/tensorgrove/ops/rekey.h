#pragma once

#include "tensorgrove/core/node.h"
#include "tensorgrove/ops/walk.h"

/// Operations on keys. Results share their leaves with the source.
namespace tensorgrove {

enum class IfMissing : uint8_t {
  Throw,
  /// Like Throw, but skips a field of a tensorclass that is none, and so has no entry.
  ThrowUnlessField,
  Skip,
};

/// Only the entries at `paths`, in that order. A nested container that a path ends at is shared.
TensorDict select(const TensorDict& td, c10::ArrayRef<Path> paths,
                  IfMissing if_missing = IfMissing::Throw);

/// All but the entries at `paths`, which need not exist. Untouched containers are shared.
TensorDict exclude(const TensorDict& td, c10::ArrayRef<Path> paths);

/// One level of leaves, under their joined keys. Throws if two would get the same key.
TensorDict flatten_keys(const TensorDict& td, std::string_view separator = ".",
                        const LeafTest& is_leaf = is_any_leaf);

/// Top-level keys split at `separator` into nested ones. Throws if an entry would be overwritten.
TensorDict unflatten_keys(const TensorDict& td, std::string_view separator = ".");

enum class IfTaken : uint8_t { Overwrite, Throw };

/// Moves an entry to another key, in place. Returns `td`.
TensorDict rename_key_(const TensorDict& td, const Path& from, const Path& to,
                       IfTaken if_taken = IfTaken::Overwrite);

}  // namespace tensorgrove
