#pragma once

#include "tensorgrove/specs/spec.h"

namespace tensorgrove {

/// Any value that is no tensor. Samples and zeros are the example.
class NonTensorSpec final : public Spec {
 public:
  /// With `feature_dims`, a sample is a stack that shares one value only in that many last
  /// dimensions.
  explicit NonTensorSpec(c10::IntArrayRef shape, Object example = {},
                         const SpecOptions& options = {}, std::optional<size_t> feature_dims = {})
      : Spec(shape, options.device, options.dtype),
        example_(std::move(example)),
        feature_dims_(feature_dims) {}

  const Object& example() const { return example_; }
  std::optional<size_t> feature_dims() const { return feature_dims_; }

  std::string_view class_name() const override { return "NonTensor"; }
  Value own_rand(c10::IntArrayRef lead) const override { return own_full(lead, 0); }
  Value own_full(c10::IntArrayRef lead, int64_t fill) const override;
  bool own_is_in(const Value& value) const override { return value.is_non_tensor(); }
  Value own_project(const Value& value) const override { return value; }
  Value own_encode(const Value& raw) const override;
  TensorDict parameters() const override { return make_node({.batch = to_shape(sample_shape())}); }
  Ref<Spec> own_rebuilt(const TensorDict& parameters,
                        const leaf::Destination& destination) const override;
  bool equals(const Spec& other) const override;
  std::string repr() const override {
    return describe("None", "None,\nexample_data=" + example_.text());
  }

  void visit(Visitor visitor) const override { example_.visit(visitor); }
  void clear() override { example_ = {}; }

 protected:
  void refit(c10::IntArrayRef shape, const SpecOptions& options) override;

 private:
  Object example_;
  std::optional<size_t> feature_dims_;
};

}  // namespace tensorgrove
