#pragma once

#include <functional>

#include "tensorgrove/core/node.h"

/// Containers whose entries lie outside memory: in an HDF5 file, a zarr store or a Redis server.
namespace tensorgrove {

/// Whether leaves read from a store allow in-place writes. They are copies, so no write reaches it.
enum class Copy : uint8_t { Writable, ReadOnly };

/// A change to a store. It is applied to a draft (a copy in memory), and the differences are saved.
struct StoreChange {
  enum class Kind : uint8_t {
    /// Changes only batch sizes or names, which a store that is open for reading allows.
    Header,
    /// Replaces the leaves that it reads, so their old values do not matter.
    Overwrite,
    /// Computes tensors from their old values. Non-tensor data is not read.
    Arithmetic,
    Any,
  };

  TensorDict store;
  Kind kind = Kind::Any;
  /// The draft has real values for the leaves at and below these keys, and placeholders for the
  /// others. The empty path means all leaves.
  std::vector<Path> keys = {Path()};
  /// If given, the draft has only these rows.
  std::optional<Index> where;
  /// If given, `where` indexes this entry, and the draft holds no other.
  Path entry;
  /// Makes the change. It runs again, on a new draft, if someone else wrote to the store first.
  std::function<void(const TensorDict& draft)> apply;
};

/// A node of Kind::Store. Like a lazy stack it has no entries of its own, so an algorithm that has
/// no branch for it throws. The host implements it.
///
/// A store is "held" when it is inside another container or wrapped in another class. Code that
/// gets such a container cannot tell that its leaves are copies, so they are read-only.
class Store : public Node {
 public:
  explicit Store(Header header) : Node(Kind::Store, std::move(header)) {}

  virtual bool is_held() const = 0;
  /// A held node of the class `tag`, for the same data.
  virtual TensorDict held(Object tag) const = 0;

  /// The structure, with placeholders of the right shape and dtype for leaves. Do not change it.
  virtual TensorDict outline() const = 0;
  /// A consistent snapshot, in memory, of the leaves at and below `keys`.
  virtual TensorDict read(c10::ArrayRef<Path> keys, Copy copy) const = 0;
  /// The entry at `path`, indexed by `where` if given: a copy of a leaf, or a nested store.
  /// Undefined if there is none.
  virtual Value get(const Path& path, std::optional<IndexRef> where) const = 0;

  /// A store of the rows that `where` selects. Nothing is read.
  virtual TensorDict part(IndexRef where) const = 0;
  /// A store for each view that `cut` makes of a container with this batch size. Nothing is read.
  using Cut = c10::function_ref<std::vector<TensorDict>(const TensorDict&)>;
  virtual std::vector<TensorDict> views(Cut cut) const = 0;

  /// Called before the node is locked or unlocked. It may throw to prevent that.
  virtual void on_lock(bool locked) const = 0;
  /// Applies `changes`, which may include other stores. For each store it is all or nothing.
  virtual void commit(c10::ArrayRef<StoreChange> changes) const = 0;
};

/// `td` as a Store, which it must be.
inline Store& as_store(const TensorDict& td) { return static_cast<Store&>(*td); }

/// `td`, or if it is a store, a copy of all of it in memory.
inline TensorDict loaded(const TensorDict& td) {
  if (!td->is_store()) return td;
  return as_store(td).read(Path(), as_store(td).is_held() ? Copy::ReadOnly : Copy::Writable);
}

/// `td`, or if it is a store, its outline.
inline TensorDict outlined(const TensorDict& td) {
  return td->is_store() ? as_store(td).outline() : td;
}

/// `td` in the form to put in another container: a store becomes a held one.
inline TensorDict holdable(TensorDict td) {
  return td->is_store() && !as_store(td).is_held() ? as_store(td).held({}) : std::move(td);
}

/// The store that `path` leads into through dense containers, with the rest of the path. It is
/// undefined if there is none.
inline std::pair<TensorDict, PathRef> find_store(const TensorDict& td, PathRef path) {
  const TensorDict* node = &td;
  for (; path.size() > 1 && (*node)->has_entries(); path = path.slice(1)) {
    const Value* child = (*node)->entries().find(path.front());
    if (child == nullptr || !child->is_nested()) return {};
    node = &child->node();
  }
  return {(*node)->is_store() ? *node : TensorDict(), path};
}

/// Whether `td` is or holds a store.
bool has_store(const TensorDict& td);
/// Throws if `has_store`.
void check_in_memory(const char* op, const TensorDict& td);

/// Applies `changes`. Call it before changing memory, since writing to a store can fail.
inline void commit(c10::ArrayRef<StoreChange> changes) {
  if (!changes.empty()) as_store(changes.front().store).commit(changes);
}

/// Calls `change` on `td`, and returns `td`. For a store, `change` gets a draft with the leaves
/// under `keys`, and its reads and writes form one transaction.
template <class Change>
TensorDict modify(const TensorDict& td, c10::ArrayRef<Path> keys, const Change& change) {
  if (td->is_store()) [[unlikely]]
    commit(StoreChange{.store = td, .keys = keys.vec(), .apply = std::cref(change)});
  else
    change(td);
  return td;
}

}  // namespace tensorgrove
