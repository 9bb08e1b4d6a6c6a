#include "tensorgrove/env/step_buffer.h"

#include <algorithm>

#include "tensorgrove/leaf/direct.h"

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

}  // namespace

std::optional<StepBuffer> StepBuffer::over(const TensorDict& data) {
  StepBuffer buffer;
  buffer.data_ = data;
  if (!buffer.add_slots(leaf::Router(), data, {})) return std::nullopt;
  return buffer;
}

bool StepBuffer::add_slots(const leaf::Router& router, const TensorDict& level,
                           const Path& prefix) {
  if (!is_dense(level)) return false;
  const Entries& entries = level->entries();
  for (size_t at = 0; at < entries.size(); ++at) {
    const Value& value = entries.value(at);
    const Tensor& tensor = value.tensor();
    if (!value.is_tensor()) {
      if (!add_slots(router, value.node(), prefix / entries.key(at))) return false;
    } else if (router.direct(tensor) && tensor.is_contiguous()) {
      slots_.push_back(
          {prefix / entries.key(at), tensor, leaf::mutable_bytes(tensor), tensor.nbytes()});
    } else {
      return false;
    }
  }
  return true;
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
  for (size_t at = 0; at < slots_.size(); ++at) {
    const std::byte* source = leaf::bytes(found[at]->tensor());
    if (source != slots_[at].data) slots_[at].fill_from(source);
  }
  return true;
}

}  // namespace tensorgrove
