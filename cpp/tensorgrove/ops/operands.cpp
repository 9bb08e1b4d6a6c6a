#include "tensorgrove/ops/operands.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/rebatch.h"

namespace tensorgrove {
namespace {

bool can_broadcast(ShapeRef a, ShapeRef b) {
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const SymInt& left = a[a.size() - back];
    const SymInt& right = b[b.size() - back];
    if (left != right && left != 1 && right != 1) return false;
  }
  return true;
}

/// Whether the dimensions of `value` are to be broadcast against the batch size.
bool spans_batch(const Value& value, ShapeRef batch) {
  if (batch.empty() || !value.defined()) return false;
  if (value.is_tensor())
    return !value.tensor().is_nested() && value.tensor().dim() > 0 &&
           !leaf::is_unbatched(value.tensor());
  const ShapeRef own = value.shape();
  // If one batch size only extends the other, the leaves are paired without broadcasting.
  return !own.empty() &&
         (can_broadcast(own, batch) || (!starts_with(own, batch) && !starts_with(batch, own)));
}

}  // namespace

HostArg Operand::constant() const {
  if (number_) return *number_;
  return value_.is_tensor() ? HostArg(value_.tensor()) : HostArg();
}

Broadcast::Broadcast(const char* op, TensorDict td, c10::ArrayRef<Operand> operands)
    : op_(op), td_(std::move(td)), operands_(operands) {
  if (!Value(td_).is_nested())
    fail(ErrorKind::Type, op, ": expected a tensordict, got non-tensor data");
  Shape batch = td_.batch_size();
  for (const Operand& operand : operands) {
    if (!spans_batch(operand.value(), batch)) continue;
    const ShapeRef own = operand.value().shape();
    if (!can_broadcast(own, batch))
      fail(ErrorKind::Runtime, op, ": the shape ", own, " does not broadcast with the batch size ",
           ShapeRef(batch));
    if (!same_shape(own, batch)) batch = at::infer_size_symdimvector(batch, own);
  }
  for (const Operand& operand : operands) {
    Value value = operand.value();
    const bool spans = spans_batch(value, batch);
    if (spans && !same_shape(value.shape(), batch))
      value = value.is_tensor() ? Value(value.tensor().expand_symint(batch))
                                : Value(expand(value.node(), batch));
    is_passed_.push_back(spans || value.is_node());
    if (is_passed_.back()) others_.push_back(std::move(value));
  }
  if (!same_shape(batch, td_.batch_size())) td_ = expand(td_, batch);
}

Broadcast::Arguments Broadcast::arguments(const leaf::Router& router, const Site& site,
                                          c10::ArrayRef<Value> values,
                                          const Tensor& fallback) const {
  const auto tensor_of = [&](const Value& value) -> const Tensor& {
    if (value.is_node() || (!value.defined() && !fallback.defined()))
      fail(ErrorKind::Type, op_, ": entry ", site.trail, " is a tensor on one side and ",
           value.description(), " on the other");
    return value.defined() ? value.tensor() : fallback;
  };
  Arguments arguments;
  arguments.emplace_back(tensor_of(values.front()));
  size_t next = 1;
  for (size_t at = 0; at < operands_.size(); ++at) {
    if (!is_passed_[at]) {
      arguments.push_back(operands_[at].constant());
    } else if (operands_[at].value().is_tensor()) {
      arguments.emplace_back(
          leaf::aligned(router, values[next++].tensor(), tensor_of(values.front()).dim()));
    } else {
      arguments.emplace_back(tensor_of(values[next++]));
    }
  }
  return arguments;
}

std::vector<Operand> Broadcast::operands_for(c10::ArrayRef<Value> values) const {
  std::vector<Operand> operands = operands_.vec();
  for (size_t at = 0, next = 1; at < operands.size(); ++at) {
    if (!is_passed_[at]) continue;
    const Value& value = values[next++];
    if (operands[at].value().is_tensor())
      operands[at] = leaf::aligned(leaf::Router(), value.tensor(), std::ssize(values[0].shape()));
    else if (value.is_tensor())
      fail(ErrorKind::Type, op_, ": an entry is a tensor on one side and a store on the other");
    else
      operands[at] = value.defined() ? in_memory(value.node()) : make_node({});
  }
  return operands;
}

}  // namespace tensorgrove
