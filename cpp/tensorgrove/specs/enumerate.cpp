#include "tensorgrove/specs/enumerate.h"

#include <ATen/ops/cartesian_prod_ops.h>

#include <cmath>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/choice.h"
#include "tensorgrove/specs/composite.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove {
namespace {

[[noreturn]] void refuse(const char* op, const Spec& spec) {
  fail(ErrorKind::NotImplemented, op, ": the values of a ", spec.class_name(),
       " spec cannot be counted");
}

/// Every way to take one item from each vector, as the rows of a matrix.
Tensor combinations(c10::ArrayRef<Tensor> vectors) {
  const Tensor all = at::_ops::cartesian_prod::call(vectors);
  return vectors.size() == 1 ? all.unsqueeze(-1) : all;
}

Tensor enumerate_choices(const DiscreteSpec& spec, bool use_mask) {
  const Ref<DiscreteSpec> one_hot = spec.to_one_hot_spec();
  const at::Device device = spec.device().value_or(at::kCPU);
  const int64_t width = one_hot->shape().back();
  const Tensor allowed = use_mask && spec.mask().defined()
                             ? spec.mask().reshape({-1, width}).all(0)
                             : aten::arange(width, at::TensorOptions(device)).ge(0);
  std::vector<Tensor> options = allowed.split_with_sizes(spec.counts());
  for (Tensor& option : options) option = option.nonzero().squeeze(-1);
  const Tensor positions = combinations(options);
  const Tensor list = spec.is_multi() ? positions : positions.squeeze(-1);
  Tensor values = spec.is_one_hot() ? spec.own_encode(list).tensor() : list.to(*spec.dtype());
  const Tensor model = spec.own_full({values.size(0)}, 0).tensor();
  while (values.dim() < model.dim()) values = values.unsqueeze(1);
  return model.copy_(values);
}

TensorDict enumerate_entries(const Composite& spec, bool use_mask) {
  std::vector<Item> lists;
  std::vector<Tensor> numbers;
  for (const auto& [key, entry] : spec.specified_leaves()) {
    lists.push_back({.path = key, .value = enumerate(*entry, use_mask)});
    numbers.push_back(aten::arange(pinned(lists.back().value.shape()).front(), at::kLong));
  }
  if (lists.empty()) return spec.zero({0}).node();
  const Tensor picks = combinations(numbers);
  TensorDict result = spec.zero({picks.size(0)}).node();
  for (int64_t at = 0; const auto& [key, list] : lists) {
    const TensorDict holder = set(make_node({.batch = {list.shape().front()}}), "list", list);
    set(result, key, get_at(holder, "list", IndexItem(picks.select(1, at++))));
  }
  return result;
}

Value enumerate_options(const ChoiceSpec& spec, bool use_mask) {
  std::vector<Tensor> tensors;
  std::vector<TensorDict> nodes;
  for (const Ref<Spec>& option : spec.choices()) {
    const Value list = enumerate(*option, use_mask);
    if (list.is_tensor()) tensors.push_back(list.tensor());
    if (list.is_node()) nodes.push_back(list.node());
  }
  return nodes.empty() ? Value(aten::cat(tensors)) : Value(cat(nodes));
}

}  // namespace

double cardinality(const Spec& spec) {
  if (!spec.overrides(SpecMethod::Cardinality)) return own_cardinality(spec);
  return spec_host.call(spec, SpecMethod::Cardinality, {}, {}).tensor().item<double>();
}

Value enumerate(const Spec& spec, bool use_mask) {
  if (!spec.overrides(SpecMethod::Enumerate)) return own_enumerate(spec, use_mask);
  return spec_host.call(spec, SpecMethod::Enumerate, aten::scalar_tensor(use_mask, at::kBool), {});
}

void type_check(const Ref<Spec>& spec, const Value& value, const Path& path) {
  if (!spec || !spec->overrides(SpecMethod::TypeCheck)) return own_type_check(spec, value, path);
  spec_host.call(*spec, SpecMethod::TypeCheck, value, {});
}

double own_cardinality(const Spec& spec) {
  double count = 1;
  if (const auto* discrete = dynamic_cast<const DiscreteSpec*>(&spec)) {
    for (const int64_t options : discrete->counts()) count *= static_cast<double>(options);
  } else if (const auto* composite = dynamic_cast<const Composite*>(&spec)) {
    const std::vector<SpecItem> leaves = composite->specified_leaves();
    for (const SpecItem& leaf : leaves) count *= cardinality(*leaf.spec);
    return leaves.empty() ? 0 : count;
  } else if (const auto* choice = dynamic_cast<const ChoiceSpec*>(&spec)) {
    count = 0;
    for (const Ref<Spec>& option : choice->choices()) count += cardinality(*option);
  } else if (const auto* box = dynamic_cast<const BoxSpec*>(&spec);
             box != nullptr && box->is_bounded()) {
    return INFINITY;
  } else if (dynamic_cast<const ConstantSpec*>(&spec) == nullptr) {
    refuse("cardinality", spec);
  }
  return count;
}

Value own_enumerate(const Spec& spec, bool use_mask) {
  if (const auto* discrete = dynamic_cast<const DiscreteSpec*>(&spec))
    return enumerate_choices(*discrete, use_mask);
  if (const auto* composite = dynamic_cast<const Composite*>(&spec))
    return enumerate_entries(*composite, use_mask);
  if (const auto* choice = dynamic_cast<const ChoiceSpec*>(&spec))
    return enumerate_options(*choice, use_mask);
  if (dynamic_cast<const ConstantSpec*>(&spec) == nullptr) refuse("enumerate", spec);
  return spec.zero({1});
}

void own_type_check(const Ref<Spec>& spec, const Value& value, const Path& path) {
  if (!spec) return;
  const Composite* composite = as_composite(spec);
  const auto mismatch = [&](const std::string& found, std::string_view wanted) {
    fail(ErrorKind::Type, "type_check: ", path.empty() ? "the value" : c10::str("entry ", path),
         " is ", found, ", but its spec is ", wanted);
  };
  if (composite == nullptr) {
    if (!spec->dtype() || spec->class_name() == "NonTensor") return;
    if (!value.is_tensor()) return mismatch(value.description(), spec->class_name());
    if (value.tensor().scalar_type() != spec->dtype())
      mismatch(dtype_name(value.tensor().scalar_type()), dtype_name(*spec->dtype()));
  } else if (!value.is_nested()) {
    mismatch(value.description(), spec->class_name());
  } else if (const std::optional<int64_t> dim = composite->ragged_dim()) {
    const std::vector<TensorDict> rows = unbind(value.node(), *dim - std::ssize(spec->shape()));
    for (size_t at = 0; const Ref<Spec>& row : unbind(spec, *dim))
      own_type_check(row, rows.at(at++), path);
  } else {
    for (const auto& [key, entry] : composite->items()) {
      if (entry) type_check(entry, value.node().at(key, "type_check"), path / key);
    }
  }
}

}  // namespace tensorgrove
