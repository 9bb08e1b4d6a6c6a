#pragma once

#include <vector>

#include "tensorgrove/specs/spec.h"

namespace tensorgrove {

/// Exactly the given non-tensor data. It serves as an option of a ChoiceSpec.
class ConstantSpec final : public Spec {
 public:
  /// Throws unless `data` is non-tensor data.
  explicit ConstantSpec(const TensorDict& data);

  std::string_view class_name() const override { return "Constant"; }
  Value own_rand(c10::IntArrayRef lead) const override { return own_full(lead, 0); }
  Value own_full(c10::IntArrayRef lead, int64_t fill) const override;
  bool own_is_in(const Value& value) const override;
  Value own_project(const Value& /*value*/) const override { return own_full({}, 0); }
  TensorDict parameters() const override;
  Ref<Spec> own_rebuilt(const TensorDict& parameters,
                        const leaf::Destination& destination) const override;
  bool equals(const Spec& other) const override;
  std::string repr() const override;

  void visit(Visitor visitor) const override { data_->visit_as_child(visitor); }

 private:
  TensorDict data_;
};

/// The values that are in any one of several specs.
class ChoiceSpec final : public Spec {
 public:
  /// Throws unless there are options, all of one kind, shape, dtype and device.
  explicit ChoiceSpec(std::vector<Ref<Spec>> options);

  const std::vector<Ref<Spec>>& choices() const { return choices_; }

  std::string_view class_name() const override { return "Choice"; }
  /// Draws one option, and the whole sample from that.
  Value own_rand(c10::IntArrayRef lead) const override;
  Value own_full(c10::IntArrayRef lead, int64_t fill) const override;
  bool own_is_in(const Value& value) const override;
  /// Throws unless `value` is in the spec already: no option is nearer than another.
  Value own_project(const Value& value) const override;
  Value own_encode(const Value& raw) const override;
  Value own_decode(const Value& value) const override { return choices_.front()->decode(value); }
  TensorDict parameters() const override;
  Ref<Spec> own_rebuilt(const TensorDict& parameters,
                        const leaf::Destination& destination) const override;
  bool equals(const Spec& other) const override;
  std::string repr() const override;

 private:
  void for_each_child(c10::function_ref<void(Spec&)> action) const override;

  std::vector<Ref<Spec>> choices_;
};

}  // namespace tensorgrove
