#pragma once

#include <memory>
#include <string>

#include "tensorgrove/core/node.h"
#include "tensorgrove/leaf/compute.h"

namespace tensorgrove {

/// Dtype and device of a new spec. Each kind has its own default dtype.
struct SpecOptions {
  std::optional<at::ScalarType> dtype;
  std::optional<at::Device> device;
};

class Spec;
struct Membership;

/// The methods of a spec that a Python subclass may override.
enum class SpecMethod : uint8_t {
  Rand,
  Zero,
  One,
  IsIn,
  Project,
  Encode,
  Decode,
  UpdateMask,
  Enumerate,
  Cardinality,
  TypeCheck
};

/// Hooks by which specs call Python overrides. They are used only for specs that have a wrapper.
struct SpecHost {
  bool (*overrides)(const Spec& spec, SpecMethod method) = nullptr;
  /// Calls an override with whichever of `value` and `lead` it takes. Flags and counts are tensors.
  Value (*call)(const Spec& spec, SpecMethod method, const Value& value,
                c10::IntArrayRef lead) = nullptr;
  /// Gives `made`, which has no wrapper, the subclass and the attributes of `source`, if any.
  void (*inherit)(const Spec& source, const Spec& made) = nullptr;
  /// Whether both have one class and equal attributes.
  bool (*are_of_one_class)(const Spec& one, const Spec& other) = nullptr;
};
extern SpecHost spec_host;

/// What values an entry may take: their shape, dtype, device and range.
///
/// Each kind defines `own_rand` and so on. `rand` calls a Python override if any, and else that.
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
  Value rand(c10::IntArrayRef lead = {}) const;
  /// The direct route of `own_rand`: writes `count` samples to contiguous CPU memory. Returns
  /// false, having drawn nothing, if this spec has no such route.
  virtual bool rand_into(std::byte* /*out*/, int64_t /*count*/) const { return false; }
  /// Zeros of shape `lead + shape()`. They need not be in the spec.
  Value zero(c10::IntArrayRef lead = {}) const { return full(lead, 0); }
  Value full(c10::IntArrayRef lead, int64_t fill) const;
  /// Whether `value` has the spec's dtype, ends in its shape and lies in its range.
  bool is_in(const Value& value) const;
  /// The nearest value that is in the spec. `value` is left as it is.
  Value project(const Value& value) const;
  /// A simulator's raw value in the spec's form. One-hot specs take positions. Throws if the dtype
  /// cannot hold it.
  Value encode(const Value& raw) const;
  /// The reverse of `encode`.
  Value decode(const Value& value) const;

  virtual Value own_rand(c10::IntArrayRef lead) const = 0;
  virtual Value own_full(c10::IntArrayRef lead, int64_t fill) const;
  virtual bool own_is_in(const Value& value) const = 0;
  virtual Value own_project(const Value& value) const = 0;
  virtual Value own_encode(const Value& raw) const;
  virtual Value own_decode(const Value& value) const { return value; }

  bool overrides(SpecMethod method) const {
    return wrapper() != nullptr && spec_host.overrides(*this, method);
  }
  bool overrides_any() const;
  /// Whether this spec or one inside it overrides `method`.
  bool overrides_within(SpecMethod method) const;
  /// Whether neither has overrides, or both have the same class and attributes.
  bool has_overrides_of(const Spec& other) const;
  /// Gives `made`, a new spec of the same kind, the Python subclass of this one.
  void pass_class_to(const Spec& made) const;

  /// The tensors that define the spec, such as bounds, batched over the dimensions that may change
  /// (not a one-hot's last). Shape operations apply to these, and then call `rebuilt`.
  virtual TensorDict parameters() const = 0;
  /// A spec of the same kind and class, with other parameters and perhaps another device or dtype.
  Ref<Spec> rebuilt(const TensorDict& parameters, const leaf::Destination& destination) const;
  virtual Ref<Spec> own_rebuilt(const TensorDict& parameters,
                                const leaf::Destination& destination) const = 0;
  virtual bool equals(const Spec& other) const;
  virtual std::string repr() const = 0;

  /// Sets a leaf's shape and dtype. Throws, and changes nothing, if `pin` or `freeze` forbids it.
  void change_form(c10::IntArrayRef shape, std::optional<at::ScalarType> dtype);
  /// Forbids changes to the first `rank` sizes, which a parent Composite relies on.
  void pin(size_t rank) { pinned_rank_ = std::max(pinned_rank_, rank); }
  /// Forbids changes to the shape and dtype of all leaves, which an environment or stack relies on.
  virtual void freeze() { is_frozen_ = true; }
  /// Overwrites the first sizes of a new spec. `lead` differs from them only in swapping 1 and
  /// kRagged, so this marks sizes as dynamic or fixed.
  virtual void mark_dynamic(c10::IntArrayRef lead);

  void visit(Visitor visitor) const override;

  /// Its position in the stack that it was indexed from, or null. See `membership.h`.
  std::shared_ptr<const Membership> membership;

 protected:
  Spec(c10::IntArrayRef shape, std::optional<at::Device> device,
       std::optional<at::ScalarType> dtype);

  bool is_frozen() const { return is_frozen_; }
  /// Calls `action` on each spec that this one directly holds.
  virtual void for_each_child(c10::function_ref<void(Spec&)> /*action*/) const {}
  /// Called by `change_form` to adapt bounds, masks and the like to the new shape and dtype.
  virtual void refit(c10::IntArrayRef shape, const SpecOptions& options);

  /// The dtype and device of a spec that describes a tensor.
  at::TensorOptions options() const { return at::TensorOptions().dtype(dtype_).device(device_); }
  at::ScalarType scalar_type() const { return dtype_.value_or(at::kFloat); }
  /// The dtype and device that this spec would have at `destination`.
  SpecOptions options_at(const leaf::Destination& destination) const;
  /// A sample made by `rand_into`, or an undefined tensor.
  Tensor rand_directly(c10::IntArrayRef lead) const;
  /// The shape of a sample: `lead`, and then the spec's shape with 1 for each dynamic size.
  c10::DimVector sample_shape(c10::IntArrayRef lead = {}) const;
  /// `sizes` with kRagged restored where this spec has it, counting from the last dimension.
  c10::DimVector with_dynamic_sizes(c10::DimVector sizes) const;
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
