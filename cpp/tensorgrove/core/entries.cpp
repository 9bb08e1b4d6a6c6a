#include "tensorgrove/core/entries.h"

#include <algorithm>
#include <bit>

namespace tensorgrove {

size_t Entries::Keys::first_bucket(const Key& key) const {
  return (mixed(reinterpret_cast<uintptr_t>(key.id())) >> 32U) & (buckets.size() - 1);
}

size_t Entries::Keys::bucket_of(const Key& key) const {
  size_t bucket = first_bucket(key);
  while (buckets[bucket] != kFree && list[buckets[bucket]] != key)
    bucket = (bucket + 1) & (buckets.size() - 1);
  return bucket;
}

void Entries::Keys::reindex(size_t first) {
  buckets.assign(list.size() - first > kMostScanned ? std::bit_ceil(4 * (list.size() - first)) : 0,
                 kFree);
  for (size_t at = first; !buckets.empty() && at < list.size(); ++at)
    buckets[bucket_of(list[at])] = at;
}

void Entries::Keys::unindex(const Key& key) {
  const size_t mask = buckets.size() - 1;
  size_t gap = bucket_of(key);
  // Later keys of the probe sequence move back into the gap, or lookups would stop at it.
  for (size_t bucket = (gap + 1) & mask; buckets[bucket] != kFree; bucket = (bucket + 1) & mask) {
    if (((bucket - first_bucket(list[buckets[bucket]])) & mask) >= ((bucket - gap) & mask))
      buckets[std::exchange(gap, bucket)] = buckets[bucket];
  }
  buckets[gap] = kFree;
}

size_t Entries::hashed_slot(const Key& key) const {
  const uint32_t at = keys_->buckets[keys_->bucket_of(key)];
  return at == Keys::kFree ? kAbsent : at - first_.value;
}

Entries::Keys& Entries::own_keys() {
  if (!keys_ || keys_.use_count() > 1) rebuild_keys();
  return *keys_;
}

void Entries::rebuild_keys() {
  auto own = c10::make_intrusive<Keys>();
  if (keys_) {
    own->list.append(keys().begin(), keys().end());
    own->reindex(0);
    values_.erase(values_.begin(), values_.begin() + std::exchange(first_.value, 0));
  }
  keys_ = std::move(own);
}

Entries Entries::blank() const {
  Entries blank;
  blank.keys_ = keys_;
  blank.values_.resize(values_.size());
  blank.first_ = first_;
  return blank;
}

void Entries::reserve(size_t count) {
  own_keys().list.reserve(count);
  values_.reserve(count);
}

void Entries::append(const Key& key, Value value) {
  Key added = key;  // `key` may live in the list that is about to be replaced
  Keys& keys = own_keys();
  keys.list.push_back(std::move(added));
  values_.push_back(std::move(value));
  if (size() <= kMostScanned) return;
  if (2 * size() > keys.buckets.size()) return keys.reindex(first_.value);
  keys.buckets[keys.bucket_of(keys.list.back())] = keys.list.size() - 1;
}

Value Entries::put(const Key& key, Value value) {
  const size_t at = slot(key);
  if (at != kAbsent) return std::exchange(this->value(at), std::move(value));
  append(key, std::move(value));
  return {};
}

Value Entries::erase(const Key& key) {
  const size_t slot = this->slot(key);
  if (slot == kAbsent) return {};
  Keys& keys = own_keys();
  size_t at = first_.value + slot;
  Value old = std::move(values_[at]);
  const bool is_indexed = size() > kMostScanned;
  if (is_indexed) keys.unindex(keys.list[at]);
  // Shift whichever side is shorter, so that erasing all keys from either end takes linear time.
  const bool from_front = is_indexed && slot < size() / 2;
  for (const size_t end = from_front ? first_.value : values_.size() - 1; at != end;) {
    const size_t next = from_front ? at - 1 : at + 1;
    if (is_indexed) keys.buckets[keys.bucket_of(keys.list[next])] = at;
    std::swap(keys.list[at], keys.list[next]);
    std::swap(values_[at], values_[next]);
    at = next;
  }
  if (from_front) {
    ++first_.value;
  } else {
    keys.list.pop_back();
    values_.pop_back();
  }
  if (is_indexed && (size() <= kMostScanned || first_.value > size())) rebuild_keys();
  return old;
}

void Entries::compact() {
  if (std::ranges::all_of(values(), &Value::defined)) return;
  auto kept = c10::make_intrusive<Keys>();
  size_t count = 0;
  for (size_t i = first_.value; i < values_.size(); ++i) {
    if (!values_[i].defined()) continue;
    kept->list.push_back(keys_->list[i]);
    if (count != i) values_[count] = std::move(values_[i]);
    ++count;
  }
  values_.resize(count);
  first_.value = 0;
  kept->reindex(0);
  keys_ = std::move(kept);
}

}  // namespace tensorgrove
