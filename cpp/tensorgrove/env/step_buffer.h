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
  /// The strides that the entry has outside the buffer. Empty if it is contiguous.
  c10::DimVector strides;

  bool has_form(c10::IntArrayRef shape, at::ScalarType dtype) const {
    return tensor.scalar_type() == dtype && tensor.sizes() == shape;
  }
  bool has_form(const Tensor& other) const { return has_form(other.sizes(), other.scalar_type()); }
  /// Whether `value` is a plain tensor of this form and layout, so that `copy` would restore it.
  bool fits(const leaf::Router& router, const Value& value) const {
    const Tensor& own = value.tensor();
    return own.defined() && router.direct(own) && has_form(own) &&
           (strides.empty() ? own.is_contiguous() : own.strides() == c10::IntArrayRef(strides));
  }
  /// Copies in a tensor that fits.
  void fill(const Tensor& value) const {
    strides.empty() ? fill_from(leaf::bytes(value)) : void(tensor.copy_(value));
  }
  /// A new tensor with its values, in the entry's own layout, by which operators may round.
  Tensor copy() const;
  void fill_from(const std::byte* source) const {
    if (size > 0 && source != data) std::memcpy(data, source, size);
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
  /// A buffer of new tensors with the values of `data`, whose leaves may have any layout.
  static std::optional<StepBuffer> like(const TensorDict& data);
  /// A buffer that shares the slots of this one, and those of `other` under `key`.
  StepBuffer with(const Key& key, const StepBuffer& other) const;
  /// A buffer that shares the slots of this one but for `keys`.
  StepBuffer without(c10::ArrayRef<Path> keys) const;

  const TensorDict& data() const { return data_; }
  c10::ArrayRef<Slot> slots() const { return slots_; }
  /// Null if there is no such entry. The pointer is valid while the buffer lives.
  const Slot* find(const Path& key) const;
  /// Copies `values` in. Returns false, and copies nothing, unless they have exactly the buffer's
  /// keys and each fits its slot.
  bool store(const TensorDict& values) const;
  /// A container with the `copy` of each slot.
  TensorDict copy() const;

 private:
  /// Returns the container of the new slots; undefined if `level` has anything but plain tensors.
  TensorDict add_slots(const leaf::Router& router, const TensorDict& level, const Path& prefix,
                       bool shares);

  TensorDict data_;
  /// Depth first.
  std::vector<Slot> slots_;
};

}  // namespace tensorgrove
