#include "tensorgrove/core/entries.h"

#include <algorithm>

namespace tensorgrove {

void Entries::Keys::reindex() {
  slots.reset();
  if (list.size() <= kMostScanned) return;
  slots = std::make_unique<std::unordered_map<const void*, size_t>>(list.size());
  for (size_t i = 0; i < list.size(); ++i) slots->emplace(list[i].id(), i);
}

size_t Entries::hashed_slot(const Key& key) const {
  const auto found = keys_->slots->find(key.id());
  return found == keys_->slots->end() ? kAbsent : found->second;
}

Entries::Keys& Entries::own_keys() {
  if (!keys_ || keys_.use_count() > 1) {
    auto own = c10::make_intrusive<Keys>();
    if (keys_) own->list = keys_->list;
    own->reindex();
    keys_ = std::move(own);
  }
  return *keys_;
}

Entries Entries::blank() const {
  Entries blank;
  blank.keys_ = keys_;
  blank.values_.resize(size());
  return blank;
}

void Entries::append(const Key& key, Value value) {
  Key added = key;  // `key` may live in the list that is about to be replaced
  Keys& keys = own_keys();
  if (keys.slots) keys.slots->emplace(added.id(), size());
  keys.list.push_back(std::move(added));
  values_.push_back(std::move(value));
  if (size() == kMostScanned + 1) keys.reindex();
}

Value Entries::put(const Key& key, Value value) {
  const size_t at = slot(key);
  if (at != kAbsent) return std::exchange(values_[at], std::move(value));
  append(key, std::move(value));
  return {};
}

Value Entries::erase(const Key& key) {
  const size_t at = slot(key);
  if (at == kAbsent) return {};
  Keys& keys = own_keys();
  if (size() <= kMostScanned + 1) {
    keys.slots.reset();
  } else {
    keys.slots->erase(keys.list[at].id());
    for (size_t later = at + 1; later < size(); ++later) --keys.slots->at(keys.list[later].id());
  }
  Value old = std::move(values_[at]);
  keys.list.erase(keys.list.begin() + at);
  values_.erase(values_.begin() + at);
  return old;
}

void Entries::compact() {
  if (std::ranges::all_of(values_, &Value::defined)) return;
  auto kept = c10::make_intrusive<Keys>();
  size_t count = 0;
  for (size_t i = 0; i < size(); ++i) {
    if (!values_[i].defined()) continue;
    kept->list.push_back(key(i));
    if (count != i) values_[count] = std::move(values_[i]);
    ++count;
  }
  values_.resize(count);
  kept->reindex();
  keys_ = std::move(kept);
}

}  // namespace tensorgrove
