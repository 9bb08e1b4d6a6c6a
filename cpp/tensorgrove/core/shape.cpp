#include "tensorgrove/core/shape.h"

#include <c10/util/safe_numerics.h>

#include <algorithm>

#include "tensorgrove/core/advice.h"

namespace tensorgrove {

c10::DimVector pinned(ShapeRef shape) {
  c10::DimVector sizes;
  for (const SymInt& size : shape) sizes.push_back(size.guard_int(__FILE__, __LINE__));
  return sizes;
}

SymInt numel(ShapeRef shape) {
  if (const auto sizes = concrete(shape)) {
    int64_t count = 1;
    for (const int64_t size : *sizes) {
      if (c10::mul_overflows(count, size, &count)) {
        fail(ErrorKind::Runtime, "the shape ", shape, " has too many elements");
      }
    }
    return count;
  }
  SymInt count = 1;
  for (const SymInt& size : shape) count *= size;
  return count;
}

void check_sizes(const char* op, ShapeRef shape) {
  const auto sizes = concrete(shape);
  if (!sizes) return;
  if (std::ranges::any_of(*sizes, [](int64_t size) { return size < 0; })) {
    fail(ErrorKind::Runtime, op, ": the shape ", shape, " has a negative size");
  }
  numel(shape);
}

bool broadcasts_to(ShapeRef from, ShapeRef to) {
  while (from.size() > to.size() && from.front() == 1) from = from.slice(1);
  if (from.size() > to.size()) return false;
  const size_t lead = to.size() - from.size();
  for (size_t i = 0; i < from.size(); ++i) {
    if (!same_size(from[i], to[lead + i]) && from[i] != 1) return false;
  }
  return true;
}

size_t wrap_dim(const char* op, int64_t dim, size_t rank, ErrorKind kind) {
  const auto count = static_cast<int64_t>(rank);
  if (count == 0) {
    fail(kind, op, ": got dimension ", dim, ", but there are no batch dimensions",
         batch_size_advice(rank));
  }
  if (dim < -count || dim >= count) {
    fail(kind, op, ": dimension ", dim, " is out of range; expected ", -count, " to ", count - 1);
  }
  return static_cast<size_t>(dim < 0 ? dim + count : dim);
}

std::string dtype_name(c10::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

Names::Names(std::vector<Name> names) {
  while (!names.empty() && !names.back()) names.pop_back();
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (name->has_value() && std::find(names.begin(), name, *name) != name) {
      fail(ErrorKind::Value, "the dimension name \"", name->value(), "\" is used twice");
    }
  }
  if (!names.empty()) names_ = std::make_shared<const std::vector<Name>>(std::move(names));
}

Name Names::operator[](size_t dim) const {
  return names_ != nullptr && dim < names_->size() ? (*names_)[dim] : std::nullopt;
}

std::vector<Name> Names::list(size_t rank) const {
  std::vector<Name> names = empty() ? std::vector<Name>() : *names_;
  names.resize(rank);
  return names;
}

Names Names::with_head(size_t old_rank, const Names& head, size_t new_rank) const {
  const bool has_tail = !empty() && names_->size() > old_rank;
  if (!has_tail && (head.empty() || head.names_->size() <= new_rank)) return head;
  std::vector<Name> names = head.list(new_rank);
  if (has_tail) names.insert(names.end(), names_->begin() + old_rank, names_->end());
  return Names(std::move(names));
}

Names Names::with_dim(size_t dim, Name name) const {
  if (empty() && !name) return {};
  std::vector<Name> names = list(std::max(dim, empty() ? 0 : names_->size()));
  names.insert(names.begin() + dim, std::move(name));
  return Names(std::move(names));
}

Names Names::without_dim(size_t dim) const {
  if (empty() || dim >= names_->size()) return *this;
  std::vector<Name> names = *names_;
  names.erase(names.begin() + dim);
  return Names(std::move(names));
}

Layout Layout::contiguous(c10::IntArrayRef sizes) {
  Layout layout{.sizes = c10::DimVector(sizes), .strides = c10::DimVector(sizes.size())};
  int64_t stride = 1;
  for (size_t dim = sizes.size(); dim-- > 0;) {
    layout.strides[dim] = stride;
    stride *= std::max<int64_t>(sizes[dim], 1);
  }
  return layout;
}

int64_t Layout::numel(size_t dim) const {
  int64_t count = 1;
  for (; dim < sizes.size(); ++dim) count *= sizes[dim];
  return count;
}

bool Layout::is_contiguous(size_t dim) const {
  int64_t expected = 1;
  for (size_t at = sizes.size(); at-- > dim;) {
    if (sizes[at] != 1 && strides[at] != expected) return false;
    expected *= sizes[at];
  }
  return true;
}

bool Layout::overlaps_itself() const {
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] == 0) return numel() > 0;
  }
  return false;
}

}  // namespace tensorgrove
