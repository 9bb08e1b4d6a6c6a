#pragma once

#include "tensorgrove/core/entries.h"
#include "tensorgrove/core/pooled.h"
#include "tensorgrove/core/schema.h"

namespace tensorgrove {

/// The metadata of a node.
struct Header {
  /// The leading dimensions that all entries share. A size is kRagged where they differ.
  Shape batch;
  Names names;
  /// If set, entries are moved to this device when they are stored. Otherwise they may be anywhere.
  std::optional<at::Device> device;
  /// The class of this node and of results made from it. None for the default class.
  Object tag;
};

/// The containers that a lazy stack lines up along one batch dimension.
struct Members {
  std::vector<TensorDict> list;
  size_t dim = 0;
};

/// Where the leaves of a locked node are. Unlocking resets it, since they can then be replaced.
struct Placement {
  bool is_shared = false;
  bool is_mapped = false;
  /// The bytes that all leaves are views of.
  Tensor buffer;
  /// The folder that the node is memory-mapped from for writing. Only this survives unlocking.
  std::shared_ptr<const std::string> folder;
};

/// The container behind a TensorDict handle: entries, the members of a lazy stack, or a Store.
///
/// Its mutators validate nothing: they only keep the lock counts right. They return what they
/// replace, because destroying a value can run host code, which must find the node consistent.
class Node : public Shared, public Pooled<Node> {
 public:
  enum class Kind : uint8_t { Dense, NonTensor, Lazy, Store };

  Node(Header&& header, Entries&& entries)
      : header(std::move(header)), entries_(std::move(entries)) {
    entries_.unshare();
  }
  /// An alias of the dense node `source`: the same entries, lock and header, with its own tag.
  Node(Node& source, Object tag);
  // NOLINTNEXTLINE(bugprone-exception-escape): only an undefined handle throws, and none is stored
  ~Node() override;

  Kind kind() const { return kind_; }
  bool is_lazy() const { return kind_ == Kind::Lazy; }
  bool is_store() const { return kind_ == Kind::Store; }
  /// False for a lazy stack and a store, whose entries are made when they are read.
  bool has_entries() const { return kind_ < Kind::Lazy; }
  /// The node that holds the entries and the lock: this one, unless it is an alias.
  Node& owner() const { return *owner_; }

  /// The entries. Copy them before calling user code, which may change the node. Throws unless
  /// `has_entries`, so that a lazy stack or a store is never mistaken for an empty node.
  const Entries& entries() const {
    if (!has_entries()) fail_no_entries();
    if (owner_->entries_.holes() > 0) [[unlikely]]
      owner_->entries_.compact();
    return owner_->entries_;
  }
  /// `entries().find(key)` and `entries().size()`, which leave the holes of `vacate` open. The
  /// pointer is valid until the next call of `entries` or a mutator.
  const Value* find(const Key& key) const {
    if (!has_entries()) fail_no_entries();
    return owner_->entries_.find(key);
  }
  size_t entry_count() const { return owner_->entries_.size() - owner_->entries_.holes(); }
  Value put(const Key& key, Value value);
  Value erase(const Key& key);
  /// `erase` in constant time. It may leave a hole for the next call of `entries` to close, so it
  /// is only for a node that threads do not read at once, such as one that the host's lock guards.
  Value vacate(const Key& key);
  Entries replace(Entries entries);

  /// The members of a lazy stack, or null. They are copy-on-write, so the result is a snapshot.
  std::shared_ptr<const Members> members() const { return members_; }
  /// Makes this a lazy stack of `members`, and drops its entries.
  void set_members(Members members);
  void insert_member(size_t position, TensorDict member);
  /// Changes when members, or the array of non-tensor data, are replaced or moved. Appending keeps
  /// it.
  uint32_t generation() const { return generation_; }
  /// Calls `action` on each member and each entry that is a node. It must not change this node.
  void for_each_child(c10::function_ref<void(const TensorDict&)> action) const;

  /// Sets the batch size, names and device of the owner and all its aliases. Their tags stay.
  void set_header(const Header& changed);

  bool locked() const { return owner_->locked_; }
  /// How many entries of locked nodes hold this one. Nodes have no pointers to their parents.
  size_t locked_parents() const { return owner_->locked_parents_; }
  /// Locks or unlocks this node, but not its children.
  void set_locked(bool locked);
  Placement& placement() const { return owner_->placement_; }

  void visit(Visitor visitor) const override;
  void clear() override;

  Header header;

 protected:
  Node(Kind kind, Header header) : header(std::move(header)), kind_(kind) {}
  void next_generation() { ++generation_; }

 private:
  [[noreturn]] void fail_no_entries() const;
  void count_edge(const TensorDict& child, int change) const;
  void count_edges(int change) const;
  void leave_aliases();

  /// Shared with snapshots, but never with another node, which would report them to the collector
  /// too.
  Entries entries_;
  std::shared_ptr<Members> members_;
  Placement placement_;
  Node* owner_ = this;
  Ref<Node> kept_owner_;
  /// A circular list of an owner and its aliases.
  Node* next_alias_ = this;
  Node* previous_alias_ = this;
  std::atomic<int> locked_parents_ = 0;
  uint32_t generation_ = 0;
  Kind kind_ = Kind::Dense;
  bool locked_ = false;
};

/// A new container. Nothing is validated.
inline TensorDict make_node(Header&& header, Entries&& entries = {}) {
  return TensorDict(make_ref<Node>(std::move(header), std::move(entries)));
}
inline TensorDict make_node(const Header& header, Entries&& entries = {}) {
  return make_node(Header(header), std::move(entries));
}

/// Throws the error for a `path` whose last part is not among the keys of `entries`.
[[noreturn]] void fail_missing(const char* op, const Path& path, const Entries& entries);

/// The size of batch dimension `dim` as a plain integer. Throws if it is ragged.
int64_t length_of(const char* op, const TensorDict& td, size_t dim);

inline Node& TensorDict::operator*() const {
  if (!node_) fail(ErrorKind::Runtime, "this TensorDict handle is undefined");
  return *node_;
}

inline const Shape& TensorDict::batch_size() const { return (*this)->header.batch; }

inline bool Value::is_nested() const { return is_node() && node_->kind() != Node::Kind::NonTensor; }

inline bool Value::is_lazy() const { return is_node() && node_->is_lazy(); }

inline bool Value::is_non_tensor() const {
  return is_node() && node_->kind() == Node::Kind::NonTensor;
}

/// Whether two defined values are both tensors, both containers or both non-tensor data.
inline bool same_kind(const Value& a, const Value& b) {
  return a.is_tensor() == b.is_tensor() && a.is_nested() == b.is_nested();
}

}  // namespace tensorgrove
