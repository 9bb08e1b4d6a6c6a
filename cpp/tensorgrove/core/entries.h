#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>
#include <vector>

#include "tensorgrove/core/pooled.h"
#include "tensorgrove/core/value.h"

namespace tensorgrove {

/// An ordered map from keys to values.
///
/// The keys are a copy-on-write list, kept apart from the values. Indexing, cloning and mapping
/// share that list, so comparing one pointer shows that a result has the keys of its source.
class Entries {
 public:
  static constexpr size_t kAbsent = SIZE_MAX;

  size_t size() const { return values_.size() - first_.value; }
  bool empty() const { return size() == 0; }
  c10::ArrayRef<Key> keys() const {
    return {keys_ ? keys_->list.data() + first_.value : nullptr, size()};
  }
  const Key& key(size_t slot) const { return keys_->list[first_.value + slot]; }
  const Value& value(size_t slot) const { return values_[first_.value + slot]; }
  Value& value(size_t slot) { return values_[first_.value + slot]; }
  c10::ArrayRef<Value> values() const { return {values_.data() + first_.value, size()}; }

  /// The position of `key`, or kAbsent.
  size_t slot(const Key& key) const {
    if (size() > kMostScanned) return hashed_slot(key);
    for (size_t i = 0; i < size(); ++i) {
      if (keys_->list[i] == key) return i;
    }
    return kAbsent;
  }

  const Value* find(const Key& key) const {
    const size_t at = slot(key);
    return at == kAbsent ? nullptr : &value(at);
  }

  /// The value for the key that `other` has at `slot`, or null. Fast if both have one key order.
  const Value* find_matching(const Entries& other, size_t slot) const {
    if (keys_ == other.keys_ || (slot < size() && key(slot) == other.key(slot)))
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
  /// Removes `key` and returns what it held.
  Value erase(const Key& key);
  /// Removes the keys whose values are undefined, in one pass.
  void compact();

 private:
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

  /// A number that is zero once moved from, to match the moved-from vectors, which are empty.
  struct Offset {
    Offset() = default;
    Offset(const Offset&) = default;
    Offset(Offset&& other) noexcept : value(std::exchange(other.value, 0)) {}
    Offset& operator=(Offset other) noexcept {
      value = other.value;
      return *this;
    }
    size_t value = 0;
  };

  size_t hashed_slot(const Key& key) const;
  Keys& own_keys();
  void rebuild_keys();

  c10::intrusive_ptr<Keys> keys_;
  c10::SmallVector<Value, 8> values_;
  /// How many slots at the front of the lists are unused, after erasing from a long list.
  Offset first_;
};

/// Calls `action(trail, value)` for each of `entries`, whose container is at `above`. The action
/// may assign to the value, but must not add or remove entries.
void for_each_entry(auto&& entries, const Trail& above, const auto& action) {
  for (size_t i = 0; i < entries.size(); ++i)
    action(Trail(above, entries.key(i)), entries.value(i));
}

}  // namespace tensorgrove
