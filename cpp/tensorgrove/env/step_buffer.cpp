#include "tensorgrove/env/step_buffer.h"

#include <algorithm>

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {
namespace {

using Values = c10::SmallVector<const Value*, 16>;

bool is_dense(const Value& value) {
  return value.is_node() && value.node()->kind() == Node::Kind::Dense;
}

/// Lists the leaves of `given` in the order of those of `own`. False if their keys differ.
bool match(const TensorDict& own, const Value& given, Values& found) {
  const Entries& keys = own->entries();
  if (!is_dense(given) || given.node()->entries().size() != keys.size()) return false;
  for (size_t at = 0; at < keys.size(); ++at) {
    const Value* value = given.node()->entries().find_matching(keys, at);
    if (value == nullptr) return false;
    if (keys.value(at).is_tensor()) {
      found.push_back(value);
    } else if (!match(keys.value(at).node(), *value, found)) {
      return false;
    }
  }
  return true;
}

/// `level` with the copies of the slots from `next` on, which it moves past them.
TensorDict copy_of(const TensorDict& level, const Slot*& next) {
  Entries entries = level->entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    Value& value = entries.value(at);
    value = value.is_tensor() ? Value((next++)->copy()) : Value(copy_of(value.node(), next));
  }
  return make_node(level->header, std::move(entries));
}

}  // namespace

Tensor Slot::copy() const {
  if (strides.empty()) return leaf::clone(leaf::Router(), tensor);
  // Along a dimension that was expanded, one element stands for all.
  c10::DimVector distinct(tensor.sizes());
  for (size_t dim = 0; dim < distinct.size(); ++dim) {
    if (strides[dim] == 0) distinct[dim] = 1;
  }
  return tensor.new_empty_strided(distinct, strides)
      .copy_(tensor.as_strided(distinct, tensor.strides()))
      .as_strided(tensor.sizes(), strides);
}

std::optional<StepBuffer> StepBuffer::over(const TensorDict& data) {
  StepBuffer buffer;
  buffer.data_ = buffer.add_slots(leaf::Router(), data, {}, /*shares=*/true);
  return buffer.data_.defined() ? std::optional(std::move(buffer)) : std::nullopt;
}

std::optional<StepBuffer> StepBuffer::like(const TensorDict& data) {
  StepBuffer buffer;
  buffer.data_ = buffer.add_slots(leaf::Router(), data, {}, /*shares=*/false);
  return buffer.data_.defined() ? std::optional(std::move(buffer)) : std::nullopt;
}

StepBuffer StepBuffer::with(const Key& key, const StepBuffer& other) const {
  StepBuffer joined = *this;
  Entries entries = data_->entries();
  entries.append(key, other.data_);
  joined.data_ = make_node(data_->header, std::move(entries));
  for (const Slot& slot : other.slots_) joined.slots_.emplace_back(slot).key = Path(key) / slot.key;
  return joined;
}

StepBuffer StepBuffer::without(c10::ArrayRef<Path> keys) const {
  StepBuffer rest = *this;
  rest.data_ = exclude(data_, keys);
  std::erase_if(rest.slots_, [&](const Slot& slot) { return !rest.data_.contains(slot.key); });
  return rest;
}

TensorDict StepBuffer::add_slots(const leaf::Router& router, const TensorDict& level,
                                 const Path& prefix, bool shares) {
  if (!is_dense(level)) return {};
  Entries entries = level->entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    Value& value = entries.value(at);
    if (!value.is_tensor()) {
      value = add_slots(router, value.node(), prefix / entries.key(at), shares);
      if (!value.defined()) return {};
      continue;
    }
    const Tensor given = value.tensor();
    const bool is_contiguous = router.direct(given) && given.is_contiguous();
    if (!is_contiguous && (shares || !router.direct(given))) return {};
    if (!shares) value = is_contiguous ? leaf::clone(router, given) : given.contiguous();
    slots_.push_back({prefix / entries.key(at), value.tensor(), leaf::mutable_bytes(value.tensor()),
                      given.nbytes(),
                      is_contiguous ? c10::DimVector() : c10::DimVector(given.strides())});
  }
  return make_node(level->header, std::move(entries));
}

TensorDict StepBuffer::copy() const {
  const Slot* next = slots_.data();
  return copy_of(data_, next);
}

const Slot* StepBuffer::find(const Path& key) const {
  const auto found = std::ranges::find(slots_, key, &Slot::key);
  return found != slots_.end() ? &*found : nullptr;
}

bool StepBuffer::store(const TensorDict& values) const {
  const leaf::Router router;
  const auto fits = [&](const Slot& slot, const Value* value) { return slot.fits(router, *value); };
  Values found;
  if (!match(data_, values, found) || !std::ranges::equal(slots_, found, fits)) return false;
  for (size_t at = 0; at < slots_.size(); ++at) slots_[at].fill(found[at]->tensor());
  return true;
}

}  // namespace tensorgrove
