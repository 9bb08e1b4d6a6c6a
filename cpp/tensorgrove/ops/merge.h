#pragma once

#include <span>

#include "tensorgrove/core/node.h"
#include "tensorgrove/ops/walk.h"

/// Putting values into containers. Each of these changes everything it was asked to, or throws
/// and changes nothing.
namespace tensorgrove {

/// A container that takes the values of `entries`, which must start with the header's batch size.
TensorDict make_tensordict(std::span<Item> entries, Header header = {});
/// A container of `entries`, whose key list it shares, followed by `more`.
TensorDict make_tensordict(Entries&& entries, std::span<Item> more, Header&& header);

/// The short form: `make_tensordict({{"a", x}, {{"next", "b"}, y}}, {4})`.
TensorDict make_tensordict(std::initializer_list<Item> entries,
                           std::initializer_list<SymInt> batch);

/// Stores `value` itself under `path`, creating containers on the way. Returns `td`.
TensorDict set(const TensorDict& td, const Path& path, Value value);

/// Copies `value` into the entry at `path`, which must exist. Works on a locked container.
TensorDict set_(const TensorDict& td, const Path& path, const Value& value);

/// `set_` if the entry exists, else `set`.
TensorDict set_or_write(const TensorDict& td, const Path& path, const Value& value);

/// Removes the entry at `path` and returns it. Throws if there is none.
Value pop(const TensorDict& td, const Path& path);
/// `pop` without reading the entry. In a lazy stack, it is enough that one member has it.
TensorDict del_(const TensorDict& td, const Path& path);

/// Stores an empty container like `td` under `path`.
TensorDict create_nested(const TensorDict& td, const Path& path);

struct UpdateOptions {
  /// Store clones, not the source's own tensors.
  bool clone = false;
  /// Copy into the entries that exist.
  bool inplace = false;
  /// Where batch sizes differ, take the source's.
  bool update_batch_size = false;
  /// Change locked containers too.
  bool ignore_lock = false;
  /// Containers that pass this test replace their counterparts, instead of being merged into them.
  LeafTest is_leaf;
};

/// Sets every entry of `source` in `td`, merging nested containers. Returns `td`.
TensorDict update(const TensorDict& td, const TensorDict& source,
                  const UpdateOptions& options = {});

/// Copies the leaves of `source` into those that `td` has too. Throws if there are none.
TensorDict update_(const TensorDict& td, const TensorDict& source);

/// `td[path][where] = value`, where the index may reach past the batch dimensions.
TensorDict set_at_(const TensorDict& td, const Path& path, const Value& value, IndexRef where);
TensorDict set_at_(const TensorDict& td, const Path& path, const at::Scalar& number,
                   IndexRef where);

/// `td[where] = source`, where every leaf of `source` must exist in `td`.
TensorDict update_at_(const TensorDict& td, const TensorDict& source, IndexRef where);

/// Updates `td` with a changed form of it, in place if it is locked. Tensors that are still views
/// of its own are left alone, and so keep their identity.
TensorDict write_back(const TensorDict& td, const TensorDict& changed);

/// A shallow copy of `td`, updated with `source`.
TensorDict replace(const TensorDict& td, const TensorDict& source);

/// Sets every element under `path` to `number`, in place.
TensorDict fill_(const TensorDict& td, const Path& path, const at::Scalar& number);

/// The entry at `path`, in a form that stays valid once it is removed: a nested store is read.
Value removable_entry(const TensorDict& td, const Path& path, const char* op);

}  // namespace tensorgrove
