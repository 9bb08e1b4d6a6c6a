#pragma once

#include "tensorgrove/specs/spec.h"

namespace tensorgrove {

/// Numbers between two bounds, both included, or with no bounds. Make one with `bounded` or
/// `unbounded`.
class BoxSpec final : public Spec {
 public:
  /// The bounds are broadcast to `shape` and cast. Those of integers are rounded inwards and kept
  /// to the dtype's range. Both are undefined for an unbounded spec.
  BoxSpec(const Tensor& low, const Tensor& high, c10::IntArrayRef shape,
          const SpecOptions& options);

  bool is_bounded() const { return low_.defined(); }
  bool is_continuous() const;
  /// For an unbounded spec these are the extremes of the dtype.
  Tensor low() const;
  Tensor high() const;
  /// Replaces the bounds of a bounded spec. An undefined one stays.
  void set_bounds(const Tensor& low, const Tensor& high);

  enum class Side : uint8_t { Low, High };
  /// Sets one bound, which may have a shape or dtype that a later `change_form` gives the spec.
  /// Until the bound fits, using the spec throws. For an unbounded spec only its shape matters.
  void set_pending_bound(Side side, const Tensor& bound);
  /// The pending bound, if its shape differs from the spec's, and else the current one.
  Tensor pending_bound(Side side) const;

  std::string_view class_name() const override;
  /// Uniform between finite bounds. As in Gymnasium, exponential from a single finite bound, and
  /// normal with none.
  Value own_rand(c10::IntArrayRef lead) const override;
  bool rand_into(std::byte* out, int64_t count) const override;
  bool own_is_in(const Value& value) const override;
  Value own_project(const Value& value) const override;
  TensorDict parameters() const override;
  Ref<Spec> own_rebuilt(const TensorDict& parameters,
                        const leaf::Destination& destination) const override;
  std::string repr() const override;

 protected:
  void refit(c10::IntArrayRef shape, const SpecOptions& options) override;

 private:
  bool fits(const Tensor& bound) const;
  void check_fits(const char* name, const Tensor& bound) const;
  void check_pending_bounds() const;
  Tensor as_bound(Side side, const Tensor& bound) const;
  /// What `test` says of the bounds. On an accelerator, where that takes a wait, a yes is kept
  /// until they change.
  bool are_ordinary(c10::function_ref<bool()> test) const;
  Tensor rand_real(c10::IntArrayRef sizes) const;
  Tensor rand_integer(c10::IntArrayRef sizes) const;

  Tensor low_;
  Tensor high_;
  Tensor pending_low_;
  Tensor pending_high_;
  /// The sum of the bounds' versions when they were last found ordinary, or -1.
  mutable std::atomic<int64_t> ordinary_at_ = -1;
};

/// With no shape, that of the bounds. The dtype defaults to torch's default.
Ref<BoxSpec> bounded(const Tensor& low, const Tensor& high,
                     std::optional<c10::IntArrayRef> shape = {}, const SpecOptions& options = {});
Ref<BoxSpec> bounded(double low, double high, c10::IntArrayRef shape,
                     const SpecOptions& options = {});
Ref<BoxSpec> unbounded(c10::IntArrayRef shape, const SpecOptions& options = {});

}  // namespace tensorgrove
