#pragma once

#include <string>

#include "tensorgrove/core/node.h"
#include "tensorgrove/leaf/compute.h"

namespace tensorgrove {

/// Dtype and device of a new spec. Each kind has its own default dtype.
struct SpecOptions {
  std::optional<at::ScalarType> dtype;
  std::optional<at::Device> device;
};

/// What values an entry may take: their shape, dtype, device and range.
class Spec : public Shared {
 public:
  /// A size of kRagged may differ from value to value. Samples have size one there.
  const c10::DimVector& shape() const { return shape_; }
  bool is_dynamic() const { return std::ranges::count(shape_, kRagged) > 0; }
  std::optional<at::Device> device() const { return device_; }
  virtual std::optional<at::ScalarType> dtype() const { return dtype_; }
  /// TorchRL's name for this kind of spec, such as "BoundedContinuous".
  virtual std::string_view class_name() const = 0;

  /// A sample of shape `lead + shape()`, drawn from torch's default generator.
  virtual Value rand(c10::IntArrayRef lead = {}) const = 0;
  /// The direct route of `rand`: writes `count` samples to contiguous CPU memory. Returns false,
  /// having drawn nothing, if this spec has no such route.
  virtual bool rand_into(std::byte* /*out*/, int64_t /*count*/) const { return false; }
  /// Zeros of shape `lead + shape()`. They need not be in the spec.
  Value zero(c10::IntArrayRef lead = {}) const { return full(lead, 0); }
  virtual Value full(c10::IntArrayRef lead, int64_t fill) const;
  /// Whether `value` has the spec's dtype, ends in its shape and lies in its range.
  virtual bool is_in(const Value& value) const = 0;
  /// The nearest value that is in the spec. `value` is left as it is.
  virtual Value project(const Value& value) const = 0;
  /// A simulator's raw value in the spec's form. One-hot specs take positions.
  virtual Value encode(const Value& raw) const;
  /// The reverse of `encode`.
  virtual Value decode(const Value& value) const { return value; }

  /// The tensors that define the spec, batched over the dimensions that are free to change: all
  /// but, say, a one-hot's last. Shape operations on specs are those on this container.
  virtual TensorDict parameters() const = 0;
  /// A spec of the same kind with other parameters, on another device or with another dtype.
  virtual Ref<Spec> rebuilt(const TensorDict& parameters,
                            const leaf::Destination& destination) const = 0;
  virtual bool equals(const Spec& other) const;
  virtual std::string repr() const = 0;

  /// Changes a leaf in place. Throws, and changes nothing, if what holds it relies on its form.
  void change_form(c10::IntArrayRef shape, std::optional<at::ScalarType> dtype);
  /// Notes that a holder relies on the first `rank` sizes.
  void pin(size_t rank) { pinned_rank_ = std::max(pinned_rank_, rank); }
  /// Notes that a holder relies on the shape and the dtype, of all leaves.
  virtual void freeze() { is_frozen_ = true; }
  /// For a spec that was just made: gives it these first sizes, which differ from its own only
  /// in having kRagged for one, or one for kRagged.
  virtual void vary(c10::IntArrayRef lead) { std::ranges::copy(lead, shape_.begin()); }

 protected:
  Spec(c10::IntArrayRef shape, std::optional<at::Device> device,
       std::optional<at::ScalarType> dtype);

  bool is_frozen() const { return is_frozen_; }
  /// The part of `change_form` that fits a kind's own members to the new form, or throws.
  virtual void refit(c10::IntArrayRef shape, const SpecOptions& options);

  /// The dtype and device of a spec that describes a tensor.
  at::TensorOptions options() const { return at::TensorOptions().dtype(dtype_).device(device_); }
  at::ScalarType scalar_type() const { return dtype_.value_or(at::kFloat); }
  /// The dtype and device that this spec would have at `destination`.
  SpecOptions options_at(const leaf::Destination& destination) const;
  /// A sample made by `rand_into`, or an undefined tensor.
  Tensor rand_directly(c10::IntArrayRef lead) const;
  /// The shape of a sample.
  c10::DimVector shape_after(c10::IntArrayRef lead = {}) const;
  /// The reverse: `sizes`, which come from a shape operation on a sample's, with kRagged again.
  c10::DimVector as_dynamic_as_this(c10::DimVector sizes) const;
  /// Whether `value` is a tensor of the spec's dtype whose shape the spec's broadcasts to.
  bool has_form(const Value& value) const;
  /// The tensor in `value`. Throws if there is none, or if the spec's shape does not broadcast to
  /// its.
  const Tensor& fitting_tensor(const char* op, const Value& value) const;
  const Tensor& as_tensor(const char* op, const Value& value) const;
  /// The repr of a leaf spec. `domain` may carry further fields.
  std::string describe(const std::string& space, const std::string& domain) const;

  c10::DimVector shape_;
  std::optional<at::Device> device_;

 private:
  std::optional<at::ScalarType> dtype_;
  size_t pinned_rank_ = 0;
  bool is_frozen_ = false;
};

/// `text` with four spaces after each line break.
std::string indented(const std::string& text);

}  // namespace tensorgrove
