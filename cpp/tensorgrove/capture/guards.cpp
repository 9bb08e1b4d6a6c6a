#include "tensorgrove/capture/guards.h"

#include <algorithm>

#include "tensorgrove/leaf/direct.h"

namespace tensorgrove::capture {
namespace {

const void* start_of(const Tensor& tensor) {
  const c10::DataPtr* memory = leaf::memory_of(tensor);
  return memory != nullptr ? memory->get() : nullptr;
}

bool same_numbers(c10::IntArrayRef one, const c10::DimVector& other) {
  // A loop, since a call of memcmp costs more than one or two comparisons.
  bool same = one.size() == other.size();
  for (size_t at = 0; same && at < one.size(); ++at) same = one[at] == other[at];
  return same;
}

}  // namespace

void TensorGuard::add(const Tensor& tensor) {
  seen_.push_back({.tensor = tensor,
                   .keys = tensor.key_set(),
                   .start = start_of(tensor),
                   .offset = tensor.storage_offset(),
                   .sizes = c10::DimVector(tensor.sizes()),
                   .strides = c10::DimVector(tensor.strides()),
                   .dtype = tensor.dtype(),
                   .requires_grad = tensor.requires_grad()});
}

bool TensorGuard::holds() const {
  return std::ranges::all_of(seen_, [](const Seen& seen) {
    const Tensor& now = seen.tensor;
    return now.key_set() == seen.keys && start_of(now) == seen.start &&
           now.storage_offset() == seen.offset && now.dtype() == seen.dtype &&
           same_numbers(now.sizes(), seen.sizes) && same_numbers(now.strides(), seen.strides) &&
           now.requires_grad() == seen.requires_grad;
  });
}

std::vector<Tensor> TensorGuard::tensors() const {
  std::vector<Tensor> all;
  all.reserve(seen_.size());
  for (const Seen& seen : seen_) all.push_back(seen.tensor);
  return all;
}

bool EntriesGuard::add(const TensorDict& td, size_t depth) {
  if (td->kind() != Node::Kind::Dense || depth == kMaxDepth) return false;
  seen_.emplace_back(td, td->entries());
  return std::ranges::all_of(td->entries().values(), [&](const Value& value) {
    return value.is_tensor() || add(value.node(), depth + 1);
  });
}

bool EntriesGuard::holds() const {
  return std::ranges::all_of(seen_, [](const auto& seen) {
    const auto& [td, entries] = seen;
    return td->has_entries() && std::ranges::equal(td->entries().keys(), entries.keys()) &&
           std::ranges::equal(td->entries().values(), entries.values(), &Value::is);
  });
}

void EntriesGuard::visit(Visitor visitor) const {
  for (const auto& [td, entries] : seen_) {
    td->visit_as_child(visitor);
    for (const Value& value : entries.values()) {
      if (value.is_node()) value.node()->visit_as_child(visitor);
    }
  }
}

}  // namespace tensorgrove::capture
