#pragma once

#include "tensorgrove/specs/composite.h"

namespace tensorgrove {

/// A stack of leaf specs that differ. Its shape has kRagged where theirs do. Make one with `stack`.
class StackedSpec final : public Spec {
 public:
  /// A null member stands for a row that lacks the entry.
  StackedSpec(std::vector<Ref<Spec>> members, size_t dim);

  const std::vector<Ref<Spec>>& members() const { return members_; }
  size_t dim() const { return dim_; }
  /// Whether no one tensor can hold a value, so that its container must be a lazy stack.
  bool is_ragged() const { return is_ragged_; }

  std::string_view class_name() const override { return "Stacked"; }
  /// Values of unequal shapes are the rows of a nested tensor.
  Value own_rand(c10::IntArrayRef lead) const override;
  Value own_full(c10::IntArrayRef lead, int64_t fill) const override;
  bool own_is_in(const Value& value) const override;
  Value own_project(const Value& value) const override;
  Value own_encode(const Value& raw) const override;
  Value own_decode(const Value& value) const override;
  /// The dimensions from the first in which members differ cannot change.
  TensorDict parameters() const override;
  /// Null if only rows that lack the entry are left.
  Ref<Spec> own_rebuilt(const TensorDict& parameters,
                        const leaf::Destination& destination) const override;
  bool equals(const Spec& other) const override;
  std::string repr() const override;
  void mark_dynamic(c10::IntArrayRef lead) override;

 private:
  void for_each_child(c10::function_ref<void(Spec&)> action) const override;
  Value join(size_t lead_rank, c10::function_ref<Value(size_t, const Spec&)> make) const;
  /// Each member's part of `value`; nothing if it has no such parts.
  std::vector<Tensor> split(const Value& value) const;
  /// Whether a member overrides a method, and one tensor holds a value.
  bool has_subclasses() const;

  std::vector<Ref<Spec>> members_;
  size_t dim_;
  /// The number of leading dimensions of the members that are alike and free to change in all.
  size_t free_rank_;
  bool is_ragged_ = false;
};

/// The spec of stacked values. Composites are stacked key by key. Leaves that differ only in their
/// bounds or masks give one of their own kind. Others give a StackedSpec, as do those whose samples
/// come from an override, which may know only its own shape.
Ref<Spec> stack(c10::ArrayRef<Ref<Spec>> specs, int64_t dim = 0);

/// A copy of `spec` in which a row that lacks an entry gets one with no elements, so that all rows
/// have the same keys. With `recurse`, nested Composites are treated too.
Ref<Spec> consolidate(const Ref<Spec>& spec, bool recurse = true);

inline const StackedSpec* as_stacked(const Ref<Spec>& spec) {
  return dynamic_cast<const StackedSpec*>(spec.get());
}

}  // namespace tensorgrove
