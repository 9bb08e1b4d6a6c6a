#include "tensorgrove/ops/gradient.h"

#include <c10/core/InferenceMode.h>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/read_only.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/apply.h"

namespace tensorgrove {
namespace {

/// Asking a tensor inside a graph for its gradient makes torch warn.
Tensor gradient_of(const Tensor& tensor) {
  return tensor.is_leaf() || tensor.retains_grad() ? tensor.grad() : Tensor();
}

}  // namespace

TensorDict data(const TensorDict& td) {
  if (td->is_store()) return td;
  const leaf::Router router;
  const auto data_of = [&](const Tensor& tensor) {
    return router.hosted(tensor)
               ? leaf::call_host("__getattribute__", {tensor, std::string_view("data")})
               : tensor.variable_data();
  };
  return inherit_lock(apply(td, data_of, "data"), td);
}

TensorDict grad(const TensorDict& td) {
  const auto on_leaf = [](const Site&, c10::ArrayRef<Value> values) -> Value {
    return gradient_of(values[0].tensor());
  };
  const TensorDict result = apply(td, {}, on_leaf, {.op = "grad", .drop_empty = DropEmpty::Always});
  return result.defined() ? inherit_lock(result, td) : result;
}

void set_grad(const TensorDict& td, const TensorDict& gradients) {
  if (!gradients.defined()) {
    zero_grad(td);
    return;
  }
  check_in_memory("grad", td);
  std::vector<std::pair<Tensor, Tensor>> pairs;
  const auto note = [&](const Site& site, c10::ArrayRef<Value> values) {
    const Tensor& tensor = values[0].tensor();
    const Tensor& given = values[1].tensor();
    if (!values[1].defined()) return Value();
    if (!given.defined() || !same_shape(tensor.sym_sizes(), given.sym_sizes()) ||
        tensor.dtype() != given.dtype() || tensor.device() != given.device() ||
        given.is_same(tensor))
      fail(ErrorKind::Runtime, "grad: the gradient for entry ", site.trail,
           " must be another tensor of its shape, dtype and device");
    pairs.emplace_back(tensor, given);
    return Value();
  };
  apply(td, Value(gradients), note, {.op = "grad", .pairing = Pairing::FirstOrMissing});
  for (const auto& [tensor, given] : pairs) tensor.mutable_grad() = given;
}

TensorDict requires_grad_(const TensorDict& td, bool required) {
  for_each_stored(td, [&](const Trail& trail, const Value& leaf) {
    if (!leaf.is_tensor()) return;
    const Tensor& tensor = leaf.tensor();
    if (required) check_not_read_only(tensor);
    if (required && !tensor.is_floating_point() && !tensor.is_complex())
      fail(ErrorKind::Runtime, "requires_grad_: entry ", trail, " has dtype ",
           dtype_name(tensor.scalar_type()), ", which has no gradients");
    if (required ? tensor.is_inference() && !c10::InferenceMode::is_enabled() : !tensor.is_leaf())
      fail(ErrorKind::Runtime, "requires_grad_: entry ", trail,
           required ? " is an inference tensor" : " is inside a graph; use detach()");
  });
  for (const Tensor& tensor : tensors_of(td)) tensor.requires_grad_(required);
  return td;
}

TensorDict zero_grad(const TensorDict& td, bool set_to_none) {
  for (const Tensor& tensor : tensors_of(td)) {
    const Tensor gradient = gradient_of(tensor);
    if (!gradient.defined()) continue;
    if (set_to_none)
      tensor.mutable_grad().reset();
    else
      gradient.detach().zero_();
  }
  return td;
}

BackwardArguments backward_arguments(const TensorDict& td, const TensorDict& gradient) {
  BackwardArguments arguments;
  const auto note = [&](const Site& site, c10::ArrayRef<Value> values) {
    if (!values[0].tensor().requires_grad()) return Value();
    if (gradient.defined() && !values[1].is_tensor())
      fail(ErrorKind::Key, "backward: there is no gradient for entry ", site.trail);
    arguments.tensors.push_back(values[0].tensor());
    if (gradient.defined()) arguments.gradients.push_back(values[1].tensor());
    return Value();
  };
  apply(td, Value(gradient), note, {.op = "backward", .pairing = Pairing::FirstOrMissing});
  if (arguments.tensors.empty())
    fail(ErrorKind::Runtime, "backward: no tensor requires a gradient");
  return arguments;
}

TensorDict with_tensors(const TensorDict& td, c10::ArrayRef<Tensor> tensors) {
  if (const size_t count = tensors_of(td).size(); count != tensors.size())
    fail(ErrorKind::Value, "expected ", count, " tensors, got ", tensors.size());
  size_t next = 0;
  return apply(td, [&](const Tensor&) { return tensors.at(next++); });
}

TensorDict detach_(const TensorDict& td) {
  std::vector<Tensor> tensors = tensors_of(td);
  std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.requires_grad(); });
  if (std::ranges::any_of(tensors, &Tensor::is_view))
    fail(ErrorKind::Runtime, "detach_: a view cannot be detached in place; use detach()");
  for (const Tensor& tensor : tensors) tensor.detach_();
  return td;
}

}  // namespace tensorgrove
