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
  for (size_t at = first; !buckets.empty() && at < list.size(); ++at) {
    if (list[at].id() != nullptr) buckets[bucket_of(list[at])] = at;
  }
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
  const Keys& keys = *body_->keys;
  const uint32_t at = keys.buckets[keys.bucket_of(key)];
  return at == Keys::kFree ? kAbsent : at - body_->first;
}

void Entries::copy_body() {
  auto own = c10::make_intrusive<Body>(body_->keys);
  own->first = body_->first;
  own->values = body_->values;
  body_ = std::move(own);
}

Entries::Keys& Entries::own_keys() {
  if (!body_) body_ = c10::make_intrusive<Body>(c10::make_intrusive<Keys>());
  unshare();
  if (body_->keys.use_count() > 1) rebuild_keys();
  return *body_->keys;
}

void Entries::rebuild_keys() {
  auto own = c10::make_intrusive<Keys>();
  own->list.append(keys().begin(), keys().end());
  own->reindex(0);
  auto& values = body_->values;
  values.erase(values.begin(), values.begin() + std::exchange(body_->first, 0));
  body_->keys = std::move(own);
}

Entries Entries::blank() const {
  Entries blank;
  if (!body_) return blank;
  blank.body_ = c10::make_intrusive<Body>(body_->keys);
  blank.body_->first = body_->first;
  blank.body_->values.resize(body_->values.size());
  return blank;
}

void Entries::reserve(size_t count) {
  own_keys().list.reserve(count);
  body_->values.reserve(count);
}

void Entries::append(const Key& key, Value value) {
  Key added = key;  // `key` may live in the list that is about to be replaced
  Keys& keys = own_keys();
  keys.list.push_back(std::move(added));
  body_->values.push_back(std::move(value));
  if (size() <= kMostScanned) return;
  if (2 * size() > keys.buckets.size()) return keys.reindex(body_->first);
  keys.buckets[keys.bucket_of(keys.list.back())] = keys.list.size() - 1;
}

Value Entries::put(const Key& key, Value value) {
  const size_t at = slot(key);
  if (at != kAbsent) return std::exchange(this->value(at), std::move(value));
  append(key, std::move(value));
  return {};
}

Value Entries::erase(const Key& key) {
  if (holes() > 0) return vacate(key);
  const size_t slot = this->slot(key);
  if (slot == kAbsent) return {};
  Keys& keys = own_keys();
  auto& values = body_->values;
  uint32_t& first = body_->first;
  size_t at = first + slot;
  Value old = std::move(values[at]);
  const bool is_indexed = size() > kMostScanned;
  if (is_indexed) keys.unindex(keys.list[at]);
  // Shift whichever side is shorter, so that erasing all keys from either end takes linear time.
  const bool from_front = is_indexed && slot < size() / 2;
  for (const size_t end = from_front ? first : values.size() - 1; at != end;) {
    const size_t next = from_front ? at - 1 : at + 1;
    if (is_indexed) keys.buckets[keys.bucket_of(keys.list[next])] = at;
    std::swap(keys.list[at], keys.list[next]);
    std::swap(values[at], values[next]);
    at = next;
  }
  if (from_front) {
    ++first;
  } else {
    keys.list.pop_back();
    values.pop_back();
  }
  if (is_indexed && (size() <= kMostScanned || first > size())) rebuild_keys();
  return old;
}

Value Entries::vacate(const Key& key) {
  const size_t slot = this->slot(key);
  if (slot == kAbsent) return {};
  if (holes() == 0 && std::min(slot, size() - slot) <= kMostScanned) return erase(key);
  Keys& keys = own_keys();
  const size_t at = body_->first + slot;
  keys.unindex(keys.list[at]);
  const Key removed = std::move(keys.list[at]);
  Value old = std::move(body_->values[at]);
  if (2 * size_t{++body_->holes} > size()) compact();
  return old;
}

void Entries::compact() {
  if (std::ranges::all_of(values(), &Value::defined)) return;
  unshare();
  auto kept = c10::make_intrusive<Keys>();
  auto& values = body_->values;
  size_t count = 0;
  for (size_t i = body_->first; i < values.size(); ++i) {
    if (!values[i].defined()) continue;
    kept->list.push_back(body_->keys->list[i]);
    if (count != i) values[count] = std::move(values[i]);
    ++count;
  }
  values.resize(count);
  body_->first = body_->holes = 0;
  kept->reindex(0);
  body_->keys = std::move(kept);
}

}  // namespace tensorgrove
