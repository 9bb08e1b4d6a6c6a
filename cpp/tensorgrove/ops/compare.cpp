#include "tensorgrove/ops/compare.h"

#include <ATen/ops/lift_fresh_ops.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/narrowing.h"
#include "tensorgrove/leaf/unbatched.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

/// The result of comparing leaves that cannot be equal, since their kinds or shapes differ.
Tensor unequal(ShapeRef shape, Comparison comparison) {
  return leaf::zeros(leaf::Router(), pinned(shape), at::kBool, {})
      .fill_(comparison == Comparison::NotEqual);
}

/// Throws unless `dtype`, to which `where` has promoted its two sides, holds both.
void check_promotion(const leaf::Router& router, at::ScalarType dtype, const Tensor& first,
                     const HostArg& second) {
  leaf::check_holds(router, dtype, first);
  if (const auto* tensor = std::get_if<Tensor>(&second)) leaf::check_holds(router, dtype, *tensor);
  if (const auto* number = std::get_if<at::Scalar>(&second)) leaf::check_holds(dtype, *number);
}

/// `mask` with its dimensions of size one expanded to those of the batch.
Tensor expand_mask(const char* op, const Tensor& mask, const TensorDict& td) {
  if (mask.scalar_type() != at::kBool)
    fail(ErrorKind::Runtime, op, ": the mask must be boolean, got ",
         dtype_name(mask.scalar_type()));
  Shape shape = to_shape(mask.sym_sizes());
  for (size_t dim = 0; dim < std::min(shape.size(), td.dim()); ++dim) {
    const SymInt& size = td.batch_size()[dim];
    if (shape[dim] != size && (shape[dim] != 1 || is_ragged(size)))
      fail(ErrorKind::Runtime, op, ": a mask of shape ", mask.sym_sizes(),
           " does not fit the batch size ", ShapeRef(td.batch_size()));
    shape[dim] = size;
  }
  return same_shape(shape, mask.sym_sizes()) ? mask : mask.expand_symint(shape);
}

/// Non-tensor data that takes each element from `first` or from `second`, which may be undefined.
TensorDict choose_objects(const Tensor& condition, const Value& first, const Value& second,
                          const Trail& trail) {
  const Header& header = (first.defined() ? first : second).node()->header;
  std::vector<ObjectArray> sides;
  for (const Value* side : {&second, &first}) {
    if (side->defined() && !side->is_non_tensor())
      fail(ErrorKind::Type, "where: entry ", trail, " is non-tensor data on one side only");
    const bool is_listed = side->defined() && as_non_tensor(side->node()).is_stack();
    if (is_listed && !same_shape(side->shape(), header.batch))
      fail(ErrorKind::Runtime, "where: entry ", trail, " has shapes ", side->shape(), " and ",
           ShapeRef(header.batch));
    sides.push_back(
        is_listed ? as_non_tensor(side->node()).array()
                  : ObjectArray(side->defined() ? as_non_tensor(side->node()).front() : Object(),
                                pinned(header.batch)));
  }
  if (leaf::are_one_value(sides)) return non_tensor(sides.front().front(), header);
  const c10::DimVector sizes = pinned(header.batch);
  Tensor flags = leaf::aligned(leaf::Router(), condition.cpu(), std::ssize(sizes));
  while (flags.dim() > std::ssize(sizes) && flags.size(-1) == 1) flags = flags.squeeze(-1);
  flags = flags.expand(sizes).contiguous();
  std::vector<Object> items = sides[0].items();
  const std::vector<Object> chosen = sides[1].items();
  for (size_t i = 0; i < items.size(); ++i) {
    if (flags.const_data_ptr<bool>()[i]) items[i] = chosen[i];
  }
  return non_tensor(ObjectArray(std::move(items), sizes), header);
}

}  // namespace

Tensor compare_objects(const TensorDict& left, const TensorDict& right, Comparison comparison) {
  const ObjectArray other = as_non_tensor(right).array();
  if (as_non_tensor(right).is_stack() && !same_shape(left.batch_size(), right.batch_size()))
    return unequal(left.batch_size(), comparison);
  const bool is_one_value = !as_non_tensor(right).is_stack();
  // `lift_fresh` tells a tracer about a tensor that was not made by an operator.
  return at::_ops::lift_fresh::call(
      leaf::compare(as_non_tensor(left).array(),
                    is_one_value ? ObjectArray(other.front(), {}) : other, comparison));
}

TensorDict compare(const TensorDict& td, const Operand& other, Comparison comparison) {
  const Broadcast broadcast("compare", td, other);
  const leaf::Router router;
  const leaf::Operator operation(comparison == Comparison::Equal ? "eq" : "ne");
  const bool is_paired = other.value().is_node();
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) -> Value {
    if (is_paired && !values[1].defined()) return values[0];
    if (is_paired && !(values[0].is_tensor() && values[1].is_tensor())) {
      if (values[0].is_non_tensor() && values[1].is_non_tensor())
        return compare_objects(values[0].node(), values[1].node(), comparison);
      return unequal(values[0].shape(), comparison);
    }
    return operation(router, broadcast.arguments(router, site, values));
  };
  return apply_op(
      broadcast.td(), broadcast.others(), on_leaf,
      {.op = "compare", .pairing = Pairing::Same, .is_leaf = is_paired ? is_any_leaf : LeafTest()});
}

TensorDict where(const Tensor& condition, const TensorDict& td, const Operand& other,
                 const std::optional<at::Scalar>& pad) {
  const Tensor mask = expand_mask("where", condition, td);
  const Value& given = other.value();
  if (!Value(td).is_nested()) return choose_objects(mask, td, given, Trail());
  const leaf::Router router;
  const leaf::Operator operation("torch.where");
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) -> Value {
    const Value second = given.is_node() ? values[2] : Value();
    const Value& model = values[0].defined() ? values[0] : second;
    if (model.is_non_tensor())
      return choose_objects(values[1].tensor(), values[0], second, site.trail);
    if (second.is_node())
      fail(ErrorKind::Type, "where: entry ", site.trail, " is a tensor on one side only");
    if (second.is_tensor() &&
        (leaf::is_unbatched(model.tensor()) || leaf::is_unbatched(second.tensor())))
      leaf::check_same_unbatched("where", site.trail, model.tensor(), second.tensor());
    if (leaf::is_unbatched(model.tensor())) return model;
    const auto side = [&](const Value& value) {
      if (value.defined()) return value.tensor();
      leaf::check_holds(model.tensor().scalar_type(), pad.value_or(0));
      return aten::scalar_tensor(
          pad.value_or(0),
          at::TensorOptions(model.tensor().dtype()).device(model.tensor().device()));
    };
    const Tensor flags =
        leaf::aligned(router, values[1].tensor(), model.tensor().dim()).to(model.tensor().device());
    const Tensor first = side(values[0]);
    const HostArg otherwise = given.is_node() ? HostArg(side(second)) : other.constant();
    Tensor chosen = operation(router, {flags, first, otherwise});
    check_promotion(router, chosen.scalar_type(), first, otherwise);
    return chosen;
  };
  c10::SmallVector<Value, 2> others{mask};
  if (given.is_node()) others.push_back(given);
  // A tensor is broadcast against whole leaves, which a lazy stack has only once it is dense.
  const bool needs_whole_leaves = given.is_tensor() && given.tensor().dim() > 0;
  return apply_op(needs_whole_leaves ? dense(td) : td, others, on_leaf,
                  {.op = "where",
                   .pairing = pad ? Pairing::Union : Pairing::Same,
                   .is_leaf = given.is_node() ? is_any_leaf : LeafTest()});
}

TensorDict masked_fill(const TensorDict& td, const Tensor& mask, const at::Scalar& value) {
  const leaf::Router router;
  const leaf::Operator operation("masked_fill");
  const auto on_leaf = [&](const Site&, c10::ArrayRef<Value> values) -> Value {
    const Tensor& tensor = values[0].tensor();
    if (leaf::is_unbatched(tensor)) return tensor;
    leaf::check_holds(tensor.scalar_type(), value);
    return operation(
        router,
        {tensor, leaf::aligned(router, values[1].tensor(), tensor.dim()).to(tensor.device()),
         value});
  };
  return apply_op(td, Value(expand_mask("masked_fill", mask, td)), on_leaf, {.op = "masked_fill"});
}

TensorDict masked_fill_(const TensorDict& td, const Tensor& mask, const at::Scalar& value) {
  if (std::cmp_greater(mask.dim(), td.dim()))
    return modify(td, Path(),
                  [&](const TensorDict& own) { update_(own, masked_fill(own, mask, value)); });
  assign(td, IndexItem(expand_mask("masked_fill_", mask, td)), value);
  return td;
}

}  // namespace tensorgrove
