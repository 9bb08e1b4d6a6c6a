#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>
#include <unordered_map>

#include "tensorgrove/core/pooled.h"
#include "tensorgrove/core/value.h"

namespace tensorgrove {

/// An ordered map from keys to values.
///
/// The keys are a copy-on-write list beside the values. Indexing, cloning and mapping share that
/// list, so two containers of one origin match their structure by comparing one pointer.
class Entries {
 public:
  static constexpr size_t kAbsent = SIZE_MAX;

  size_t size() const { return values_.size(); }
  bool empty() const { return values_.empty(); }
  c10::ArrayRef<Key> keys() const { return keys_ ? keys_->list : c10::ArrayRef<Key>(); }
  const Key& key(size_t slot) const { return keys_->list[slot]; }
  const Value& value(size_t slot) const { return values_[slot]; }
  Value& value(size_t slot) { return values_[slot]; }
  c10::ArrayRef<Value> values() const { return values_; }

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
    return at == kAbsent ? nullptr : &values_[at];
  }

  /// The value here for the key that `other` has at `slot`, or null.
  const Value* find_matching(const Entries& other, size_t slot) const {
    if (keys_ == other.keys_ || (slot < size() && key(slot) == other.key(slot)))
      return &values_[slot];
    return find(other.key(slot));
  }

  /// Entries with the same keys, and undefined values to be filled in.
  Entries blank() const;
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
    /// Present exactly when the list is too long to scan.
    std::unique_ptr<std::unordered_map<const void*, size_t>> slots;
    void reindex();
  };

  size_t hashed_slot(const Key& key) const;
  Keys& own_keys();

  c10::intrusive_ptr<Keys> keys_;
  c10::SmallVector<Value, 8> values_;
};

}  // namespace tensorgrove
