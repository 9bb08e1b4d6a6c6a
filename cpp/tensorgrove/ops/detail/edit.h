#pragma once

#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/writes.h"

namespace tensorgrove {

/// An all-or-nothing change to containers.
///
/// Entries are added and removed at once, and restored if the Edit is destroyed uncommitted. Values
/// are written in place only by `commit`, when nothing can fail any more.
class Edit {
 public:
  explicit Edit(const char* op, const leaf::Router& router = {}) : op_(op), writes_(op, router) {}
  Edit(const Edit&) = delete;
  Edit& operator=(const Edit&) = delete;
  ~Edit();

  const char* op() const { return op_; }
  void ignore_locks() { respects_locks_ = false; }
  leaf::Writes& writes() { return writes_; }

  /// Validates and stores `value` as the entry of `parent` at `trail`. Returns what was stored.
  Value put(const TensorDict& parent, const Trail& trail, Value value);
  void erase(const TensorDict& parent, const Trail& trail);
  /// Removes the entry at `path`, from all members that have it. Returns whether there was one.
  bool erase_at(const TensorDict& root, PathRef path, const Trail& above = {});
  /// `erase_at` for each of `paths`, in one pass over each dense container.
  void erase_all(const TensorDict& root, c10::ArrayRef<Path> paths, const Trail& above = {});
  /// Plans to write the leaf `source` into the leaf `target`.
  void write(const Trail& trail, const Value& target, const Value& source);

  using AtEntry = void (*)(Edit& edit, const TensorDict& parent, const Trail& trail,
                           const Value& value);
  /// Whether an action writes into the entries that are there, or only replaces them.
  enum class Writing : uint8_t { Replacing, InPlace };
  /// Calls `action` at the end of `path`, creating the containers on the way. Past a lazy stack it
  /// is called for each member, with that member's part of `value`.
  void at_path(const TensorDict& root, PathRef path, const Value& value, AtEntry action,
               Writing writing = Writing::Replacing, const Trail& above = {});

  using OnDraft = std::function<void(Edit& edit, const TensorDict& draft, const Value& source)>;
  /// Plans to write `source` into `store` at `path`. `commit` calls `change` with a draft of it.
  StoreChange& defer(const TensorDict& store, PathRef path, const Value& source, Writing writing,
                     OnDraft change);
  void defer(StoreChange change) { stores_.push_back(std::move(change)); }

  /// `put` at the end of `path`.
  void set(const TensorDict& root, PathRef path, const Value& value, const Trail& above = {});

  void commit();

 private:
  struct Undo {
    TensorDict parent;
    Key key;
    Value old;
    /// Set for a removal: the position to which the entry must return.
    std::optional<size_t> slot;
    /// Set for several removals: all the entries as they were.
    std::optional<Entries> all;
  };

  const char* op_;
  leaf::Writes writes_;
  c10::SmallVector<Undo, 8> undos_;
  std::vector<StoreChange> stores_;
  bool respects_locks_ = true;
  bool committed_ = false;
};

}  // namespace tensorgrove
