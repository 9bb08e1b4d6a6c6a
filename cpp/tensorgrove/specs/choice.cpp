#include "tensorgrove/specs/choice.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/ops/compare.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/specs/tracing.h"

namespace tensorgrove {
namespace {

/// The first of `options`. Throws unless all have its kind, shape, dtype and device.
const Spec& model_of(c10::ArrayRef<Ref<Spec>> options) {
  if (options.empty() || std::ranges::count(options, Ref<Spec>()) > 0)
    fail(ErrorKind::Value, "Choice: needs at least one option, and none may be missing");
  const Spec& first = *options.front();
  for (const Ref<Spec>& option : options) {
    if (option->class_name() != first.class_name()) {
      fail(ErrorKind::Type, "Choice: the options must be of one kind, got ", first.class_name(),
           " and ", option->class_name());
    }
    if (option->shape() != first.shape() || option->dtype() != first.dtype() ||
        option->device() != first.device()) {
      fail(ErrorKind::Value, "Choice: the options must have one shape, dtype and device, got\n",
           first.repr(), "\nand\n", option->repr());
    }
  }
  return first;
}

Path option_key(size_t number) { return std::to_string(number); }

/// A traced program cannot branch on what it draws, so it samples every option and keeps one.
Value sample_of_any(c10::ArrayRef<Ref<Spec>> options, c10::IntArrayRef lead) {
  std::vector<TensorDict> samples;
  for (const Ref<Spec>& option : options)
    samples.push_back(set(make_node({}), "sample", option->rand(lead)));
  const auto is_data = [](const TensorDict& node) { return node->kind() == Node::Kind::NonTensor; };
  if (std::ranges::any_of(nodes_of(samples.front()), is_data))
    fail(ErrorKind::Runtime, "rand: a traced program cannot choose among non-tensor data");
  const Tensor drawn = aten::randint(std::ssize(options), {1}, at::kLong);
  return squeeze(index(stack(samples, 0), {IndexItem(drawn)}), 0).at("sample");
}

}  // namespace

ConstantSpec::ConstantSpec(const TensorDict& data)
    : Spec(pinned(data.batch_size()), as_non_tensor(data).header.device, {}), data_(clone(data)) {}

Value ConstantSpec::own_full(c10::IntArrayRef lead, int64_t /*fill*/) const {
  return clone(expand(data_, to_shape(sample_shape(lead))));
}

bool ConstantSpec::own_is_in(const Value& value) const {
  if (!value.is_non_tensor() || !broadcasts_to(data_.batch_size(), value.shape())) return false;
  return compare_objects(expand(data_, value.shape()), value.node(), Comparison::Equal)
      .all()
      .is_nonzero();
}

TensorDict ConstantSpec::parameters() const {
  return set(make_node({.batch = data_.batch_size()}), "data", data_);
}

Ref<Spec> ConstantSpec::own_rebuilt(const TensorDict& parameters,
                                    const leaf::Destination& destination) const {
  return make_ref<ConstantSpec>(
      to(parameters.child("data"), {.device = options_at(destination).device}));
}

bool ConstantSpec::equals(const Spec& other) const {
  const auto* theirs = dynamic_cast<const ConstantSpec*>(&other);
  return theirs != nullptr && shape_ == theirs->shape_ && is_in(theirs->data_);
}

std::string ConstantSpec::repr() const {
  const NonTensorNode& data = as_non_tensor(data_);
  return data.front().text() + (data.is_stack() ? " and so on" : "");
}

ChoiceSpec::ChoiceSpec(std::vector<Ref<Spec>> options)
    : Spec(model_of(options).shape(), model_of(options).device(), model_of(options).dtype()),
      choices_(std::move(options)) {
  for (const Ref<Spec>& option : choices_) option->freeze();
}

Value ChoiceSpec::own_rand(c10::IntArrayRef lead) const {
  if (is_tracing()) return sample_of_any(choices_, lead);
  const Tensor drawn = aten::randint(std::ssize(choices_), {}, at::kLong);
  return choices_[drawn.item<int64_t>()]->rand(lead);
}

Value ChoiceSpec::own_full(c10::IntArrayRef lead, int64_t fill) const {
  return choices_.front()->full(lead, fill);
}

bool ChoiceSpec::own_is_in(const Value& value) const {
  return std::ranges::any_of(choices_,
                             [&](const Ref<Spec>& option) { return option->is_in(value); });
}

Value ChoiceSpec::own_project(const Value& value) const {
  if (!is_in(value)) fail(ErrorKind::NotImplemented, "project: a Choice has no nearest value");
  return value;
}

Value ChoiceSpec::own_encode(const Value& raw) const {
  return raw.is_non_tensor() ? raw : choices_.front()->encode(raw);
}

TensorDict ChoiceSpec::parameters() const {
  std::vector<TensorDict> parts;
  parts.reserve(choices_.size());
  for (const Ref<Spec>& option : choices_) parts.push_back(option->parameters());
  TensorDict all = make_node({.batch = std::ranges::min(parts, {}, &TensorDict::dim).batch_size()});
  for (size_t at = 0; at < parts.size(); ++at) set(all, option_key(at), parts[at]);
  return all;
}

Ref<Spec> ChoiceSpec::own_rebuilt(const TensorDict& parameters,
                                  const leaf::Destination& destination) const {
  std::vector<Ref<Spec>> options;
  options.reserve(choices_.size());
  for (size_t at = 0; at < choices_.size(); ++at)
    options.push_back(choices_[at]->rebuilt(parameters.child(option_key(at)), destination));
  return make_ref<ChoiceSpec>(std::move(options));
}

bool ChoiceSpec::equals(const Spec& other) const {
  const auto* theirs = dynamic_cast<const ChoiceSpec*>(&other);
  return theirs != nullptr && has_overrides_of(other) &&
         std::ranges::equal(choices_, theirs->choices_,
                            [](const Ref<Spec>& a, const Ref<Spec>& b) { return a->equals(*b); });
}

std::string ChoiceSpec::repr() const {
  std::string text = c10::str("Choice(\nshape=torch.Size(", c10::IntArrayRef(shape_), ")");
  for (const Ref<Spec>& option : choices_) text += ",\n" + option->repr();
  return indented(text + ")");
}

void ChoiceSpec::for_each_child(c10::function_ref<void(Spec&)> action) const {
  for (const Ref<Spec>& option : choices_) action(*option);
}

}  // namespace tensorgrove
