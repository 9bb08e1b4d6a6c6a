#pragma once

#include <cstring>
#include <optional>
#include <vector>

#include "tensorgrove/core/node.h"
#include "tensorgrove/leaf/route.h"

namespace tensorgrove {

/// One tensor of a StepBuffer, with the address and the number of its bytes.
struct Slot {
  Path key;
  Tensor tensor;
  std::byte* data;
  size_t size;

  bool has_form(c10::IntArrayRef shape, at::ScalarType dtype) const {
    return tensor.scalar_type() == dtype && tensor.sizes() == shape;
  }
  bool has_form(const Tensor& other) const { return has_form(other.sizes(), other.scalar_type()); }
  /// Whether `value` is a plain contiguous tensor of this form, so that its bytes say all of it.
  bool fits(const leaf::Router& router, const Value& value) const {
    return value.is_tensor() && router.direct(value.tensor()) && has_form(value.tensor()) &&
           value.tensor().is_contiguous();
  }
  void fill_from(const std::byte* source) const {
    if (size > 0) std::memcpy(data, source, size);
  }
};

/// Tensors that are allocated once and overwritten at every step. Nothing that outlives a step may
/// keep one of them.
class StepBuffer {
 public:
  StepBuffer() = default;
  /// A buffer that shares the tensors of `data`. None unless all its leaves are contiguous CPU
  /// tensors that can take the direct route.
  static std::optional<StepBuffer> over(const TensorDict& data);

  const TensorDict& data() const { return data_; }
  c10::ArrayRef<Slot> slots() const { return slots_; }
  /// Null if there is no such entry. The pointer is valid while the buffer lives.
  const Slot* find(const Path& key) const;
  /// Copies `values` in. Returns false, and copies nothing, unless they have exactly the buffer's
  /// keys and each fits its slot.
  bool store(const TensorDict& values) const;

 private:
  bool add_slots(const leaf::Router& router, const TensorDict& level, const Path& prefix);

  TensorDict data_;
  /// Depth first.
  std::vector<Slot> slots_;
};

}  // namespace tensorgrove
