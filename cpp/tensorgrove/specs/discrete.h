#pragma once

#include <span>

#include "tensorgrove/specs/spec.h"

namespace tensorgrove {

/// One or more choices, each among a fixed number of options, written as positions or one-hot.
/// Make one with the functions below.
class DiscreteSpec final : public Spec {
 public:
  enum class Form : uint8_t { Categorical, Binary, OneHot, MultiCategorical, MultiOneHot };

  /// `counts` holds the number of options: one number, or for the multi forms one for each
  /// choice. Those of a MultiCategorical may differ along any of its dimensions.
  DiscreteSpec(Form form, const Tensor& counts, c10::IntArrayRef shape, const SpecOptions& options);

  Form form() const { return form_; }
  bool is_one_hot() const { return form_ == Form::OneHot || form_ == Form::MultiOneHot; }
  bool is_multi() const { return form_ == Form::MultiCategorical || form_ == Form::MultiOneHot; }
  /// The number of options of each choice. For a MultiCategorical, those of its first row.
  c10::IntArrayRef counts() const { return counts_; }
  /// The number of options of every element of a MultiCategorical; else undefined.
  const Tensor& nvec() const { return nvec_; }

  /// Which options are allowed, side by side in the last dimension. Undefined if all are.
  const Tensor& mask() const { return mask_; }
  /// Sets the mask, which is broadcast and not copied. An undefined one clears it.
  void update_mask(const Tensor& mask);

  /// The same choices as positions, and one-hot.
  Ref<DiscreteSpec> to_categorical_spec() const;
  Ref<DiscreteSpec> to_one_hot_spec() const;

  std::string_view class_name() const override;
  Value own_rand(c10::IntArrayRef lead) const override;
  bool rand_into(std::byte* out, int64_t count) const override;
  bool own_is_in(const Value& value) const override;
  /// A position that the mask forbids becomes a random allowed one.
  Value own_project(const Value& value) const override;
  Value own_encode(const Value& raw) const override;
  Value own_decode(const Value& value) const override;
  TensorDict parameters() const override;
  Ref<Spec> own_rebuilt(const TensorDict& parameters,
                        const leaf::Destination& destination) const override;
  bool equals(const Spec& other) const override;
  std::string repr() const override;

 protected:
  void refit(c10::IntArrayRef shape, const SpecOptions& options) override;

 private:
  // Every form converts to and from positions: int64, with the choices in the last dimension.
  Tensor to_positions(const Tensor& value) const;
  Tensor from_positions(const Tensor& positions) const;
  /// The dimensions before the choices.
  c10::IntArrayRef rows() const;
  Tensor limits(at::Device device) const;
  Tensor rand_positions(c10::IntArrayRef sizes) const;
  /// The fast path of masked sampling. Returns false, having drawn nothing, if it does not apply.
  bool draw_allowed(std::span<int64_t> positions) const;
  /// Whether the mask allows each of `positions`, which are in range.
  Tensor allowed(const Tensor& positions) const;
  void check_same_counts_in_all_rows(const char* op) const;

  Form form_;
  c10::DimVector counts_;
  Tensor nvec_;
  Tensor mask_;
};

/// Positions below `n`. int64 by default.
Ref<DiscreteSpec> categorical(int64_t n, c10::IntArrayRef shape = {},
                              const SpecOptions& options = {});
/// Zeros and ones. int8 by default.
Ref<DiscreteSpec> binary(c10::IntArrayRef shape, const SpecOptions& options = {});
/// The shape ends in `n`, and defaults to just that. bool by default.
Ref<DiscreteSpec> one_hot(int64_t n, std::optional<c10::IntArrayRef> shape = {},
                          const SpecOptions& options = {});
/// The shape defaults to that of `nvec`. int64 by default.
Ref<DiscreteSpec> multi_categorical(const Tensor& nvec, std::optional<c10::IntArrayRef> shape = {},
                                    const SpecOptions& options = {});
/// One-hot vectors side by side. The shape ends in their total length. bool by default.
Ref<DiscreteSpec> multi_one_hot(c10::IntArrayRef nvec, std::optional<c10::IntArrayRef> shape = {},
                                const SpecOptions& options = {});

}  // namespace tensorgrove
