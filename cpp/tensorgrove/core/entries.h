#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>
#include <vector>

#include "tensorgrove/core/pooled.h"
#include "tensorgrove/core/value.h"

namespace tensorgrove {

/// An ordered map from keys to values. It is copy-on-write, so a copy is a snapshot in constant
/// time.
///
/// The keys are a list of their own, also copy-on-write. Indexing, cloning and mapping share that
/// list, so comparing one pointer shows that a result has the keys of its source.
class Entries {
 public:
  static constexpr size_t kAbsent = SIZE_MAX;

  size_t size() const { return body_ ? body_->values.size() - body_->first : 0; }
  bool empty() const { return size() == 0; }
  c10::ArrayRef<Key> keys() const {
    return {body_ ? body_->keys->list.data() + body_->first : nullptr, size()};
  }
  const Key& key(size_t slot) const { return body_->keys->list[body_->first + slot]; }
  const Value& value(size_t slot) const { return body_->values[body_->first + slot]; }
  /// The reference is valid until the entries are next copied or changed.
  Value& value(size_t slot) {
    unshare();
    return body_->values[body_->first + slot];
  }
  c10::ArrayRef<Value> values() const {
    return {body_ ? body_->values.data() + body_->first : nullptr, size()};
  }

  /// The position of `key`, or kAbsent.
  size_t slot(const Key& key) const {
    const c10::ArrayRef<Key> all = keys();
    if (all.size() > kMostScanned) return hashed_slot(key);
    for (size_t i = 0; i < all.size(); ++i) {
      if (all[i] == key) return i;
    }
    return kAbsent;
  }
  const Value* find(const Key& key) const {
    const size_t at = slot(key);
    return at == kAbsent ? nullptr : &value(at);
  }
  /// The value for the key that `other` has at `slot`, or null. Fast if both have one key order.
  const Value* find_matching(const Entries& other, size_t slot) const {
    if (slot < size() && (body_->keys == other.body_->keys || key(slot) == other.key(slot)))
      return &value(slot);
    return find(other.key(slot));
  }

  /// Entries with the same keys, and undefined values to be filled in.
  Entries blank() const;
  void reserve(size_t count);
  /// Adds a key that is known to be absent.
  void append(const Key& key, Value value);
  /// Sets or adds `key`, and returns what it held.
  Value put(const Key& key, Value value);
  /// Removes `key` and returns what it held. The entries between it and the nearer end move.
  Value erase(const Key& key);
  /// Removes the keys whose values are undefined, in one pass.
  void compact();

 private:
  friend class Node;

  static constexpr size_t kMostScanned = 16;

  struct Keys : c10::intrusive_ptr_target, Pooled<Keys> {
    Keys() {}  // NOLINT(modernize-use-equals-default): the default would zero the inline list first

    c10::SmallVector<Key, 8> list;
    /// A linear-probing hash table of positions in `list`. Empty if that is short enough to scan.
    std::vector<uint32_t> buckets;

    static constexpr uint32_t kFree = UINT32_MAX;
    size_t first_bucket(const Key& key) const;
    /// The bucket that holds the position of `key`, or else the free one where it would go.
    size_t bucket_of(const Key& key) const;
    void reindex(size_t first);
    void unindex(const Key& key);
  };

  struct Body : c10::intrusive_ptr_target, Pooled<Body> {
    explicit Body(c10::intrusive_ptr<Keys> keys) : keys(std::move(keys)) {}

    c10::intrusive_ptr<Keys> keys;
    /// How many slots at the front of the lists are unused, after erasing from a long list.
    uint32_t first = 0;
    /// How many slots `vacate` has left with no key and no value.
    uint32_t holes = 0;
    c10::SmallVector<Value, 8> values;
  };

  bool is_shared() const { return body_.use_count() > 1; }
  void unshare() {
    if (is_shared()) [[unlikely]]
      copy_body();
  }
  size_t holes() const { return body_ ? body_->holes : 0; }
  /// `erase` in constant time, which may leave a hole. Until `compact` has closed the holes, the
  /// entries may be searched and changed by key, but neither copied nor read by position.
  Value vacate(const Key& key);

  size_t hashed_slot(const Key& key) const;
  void copy_body();
  /// The keys, after making them and the values this object's own.
  Keys& own_keys();
  void rebuild_keys();

  c10::intrusive_ptr<Body> body_;
};

/// Calls `action(trail, value)` for each of `entries`, whose container is at `above`. The action
/// may assign to the value, but must not add or remove entries.
void for_each_entry(auto&& entries, const Trail& above, const auto& action) {
  for (size_t i = 0; i < entries.size(); ++i)
    action(Trail(above, entries.key(i)), entries.value(i));
}

}  // namespace tensorgrove
