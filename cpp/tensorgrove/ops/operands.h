#pragma once

#include "tensorgrove/leaf/operator.h"
#include "tensorgrove/ops/apply.h"

namespace tensorgrove {

/// What a pointwise operation takes beside its container: a number, a tensor, a container, or
/// nothing. Containers are paired by key. A tensor is broadcast against the batch size, and then
/// spread over the other dimensions of each leaf.
class Operand {
 public:
  Operand() = default;
  Operand(Value value) : value_(std::move(value)) {}
  Operand(Tensor tensor) : value_(std::move(tensor)) {}
  Operand(TensorDict td) : value_(std::move(td)) {}
  Operand(at::Scalar number) : number_(std::move(number)) {}
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number number) : number_(number) {}

  const Value& value() const { return value_; }
  const std::optional<at::Scalar>& number() const { return number_; }
  /// The number or tensor, as an argument of an operator. Not for a container.
  HostArg constant() const;

 private:
  Value value_;
  std::optional<at::Scalar> number_;
};

/// A container and its operands, broadcast to one batch size.
class Broadcast {
 public:
  using Arguments = c10::SmallVector<HostArg, 4>;

  Broadcast(const char* op, TensorDict td, c10::ArrayRef<Operand> operands);

  /// The container, and the `others` to give to `apply` with it.
  const TensorDict& td() const { return td_; }
  c10::ArrayRef<Value> others() const { return others_; }
  /// The operator's arguments for one leaf, from the `values` that `apply` passed: the leaf, then
  /// each operand. `fallback` replaces an entry that a container lacks.
  Arguments arguments(const leaf::Router& router, const Site& site, c10::ArrayRef<Value> values,
                      const Tensor& fallback = {}) const;

  /// The operands to use for a store in the container, from the `values` that `apply` passed.
  std::vector<Operand> operands_for(c10::ArrayRef<Value> values) const;

 private:
  const char* op_;
  TensorDict td_;
  c10::ArrayRef<Operand> operands_;
  /// One for each operand that goes through `apply`.
  c10::SmallVector<Value, 2> others_;
  c10::SmallVector<bool, 2> is_passed_;
};

}  // namespace tensorgrove
