#pragma once

#include "tensorgrove/core/node.h"

/// Lazy stacks: containers lined up along a batch dimension, and not copied. The members may
/// differ in their keys, their shapes and even their batch sizes.
namespace tensorgrove {

struct LazyOptions {
  /// The name of the new dimension.
  Name name;
  /// Throw if the members' batch sizes differ. By default such a dimension becomes kRagged.
  bool strict_shape = false;
};

/// A lazy stack of `parts` along a new dimension. Instances of one tensorclass give that class.
/// Non-tensor data is stacked densely.
TensorDict lazy_stack(std::vector<TensorDict> parts, int64_t dim = 0,
                      const LazyOptions& options = {});

/// A lazy stack with no members yet. `members` is the header that they will have.
TensorDict empty_lazy_stack(Header members, int64_t dim = 0, const Name& name = {});

/// A lazy stack of views of `td` along `dim`; `td` itself if it is one already.
TensorDict to_lazystack(const TensorDict& td, int64_t dim = 0);

/// Adds members to a lazy stack, or rows to non-tensor data, before `position`, which counts as in
/// Python's `list.insert`.
void insert(const TensorDict& td, int64_t position, c10::ArrayRef<TensorDict> members);
inline void append(const TensorDict& td, const TensorDict& member) {
  insert(td, INT64_MAX, member);
}

/// `td` with every lazy stack in it stacked densely; `td` itself if there is none. Throws if the
/// members differ, and so never drops an entry.
TensorDict dense(const TensorDict& td);

/// Whether `td` is locked, or is a lazy stack of locked members.
bool is_locked(const TensorDict& td);

/// A container of the class `tag` that shares the entries of `td`: a change to one shows in both.
TensorDict linked_as(const TensorDict& td, const Object& tag);

// The rest is for the lazy branches of the algorithms.

/// A lazy stack of `members`. Unless there are none, only the tag of `header` is used.
TensorDict make_lazy(std::vector<TensorDict> members, size_t dim, Header header,
                     const Name& name = {});

/// The class of a dense container made from a lazy stack of class `tag`. A class with a schema is
/// kept. Any other is a subclass of the lazy stack, and is dropped.
inline Object dense_tag(const Object& tag) { return tag.schema() != nullptr ? tag : Object(); }

/// A snapshot of a lazy stack. It also limits how deep stacks nest, so that no walk overflows.
class Lazy {
 public:
  explicit Lazy(const TensorDict& td);
  Lazy(const Lazy&) = delete;
  Lazy& operator=(const Lazy&) = delete;
  ~Lazy();

  const std::vector<TensorDict>& members() const { return members_->list; }
  const TensorDict& operator[](size_t at) const { return members()[at]; }
  size_t size() const { return members().size(); }
  size_t dim() const { return members_->dim; }
  const Header& header() const { return header_; }
  Name name() const { return header_.names[dim()]; }

  /// A stack like this one, of other members.
  TensorDict with(std::vector<TensorDict> members) const;
  TensorDict map(c10::function_ref<TensorDict(const TensorDict&)> function) const;
  /// The part of `value` that belongs to each member. Throws if it has another length.
  std::vector<Value> split(const char* op, const Trail& trail, const Value& value) const;

 private:
  std::shared_ptr<const Members> members_;
  Header header_;
};

/// The entry `key` of any container; for a lazy stack, a stack of its members' entries, which is
/// lazy for containers and a copy for leaves. Undefined unless all members have the key. The
/// leaves of a store are copies too.
Value read_entry(const TensorDict& td, const Trail& trail);

/// The keys of any container; for a lazy stack, those that all members have, in the first's order.
std::vector<Key> keys_of(const TensorDict& td);

/// `read_entry` for each key. Throws if only some members of a lazy stack have a key.
Entries entries_of(const char* op, const TensorDict& td, const Trail& trail = {});

/// Like `read_entry`, but the first member's tensor stands in for a stack of tensors, and a store
/// gives the entry of its outline.
Value outline_entry(const TensorDict& td, const Trail& trail);

}  // namespace tensorgrove
