#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/stacked.h"
#include "tensorgrove/specs/tracing.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove {

TensorDict Composite::build(c10::IntArrayRef lead, const Object& tag,
                            c10::function_ref<Value(const Spec&)> make) const {
  TensorDict td = make_node({.batch = to_shape(sample_shape(lead)),
                             .names = names_.with_head(0, {}, lead.size()),
                             .device = device_,
                             .tag = tag});
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    if (spec) tensorgrove::set(td, key, make(*spec));
  });
  return td;
}

std::string_view Composite::class_name() const {
  const auto is_stacked = [](const Entry& entry) { return as_stacked(entry.second) != nullptr; };
  return std::ranges::any_of(entries_, is_stacked) ? "StackedComposite" : "Composite";
}

std::optional<int64_t> Composite::ragged_dim() const {
  std::optional<int64_t> first;
  for_each([&](const Key&, const Ref<Spec>& spec) {
    std::optional<int64_t> dim;
    if (const Composite* child = as_composite(spec)) dim = child->ragged_dim();
    if (const StackedSpec* stacked = as_stacked(spec); stacked != nullptr && stacked->is_ragged())
      dim = stacked->dim();
    if (dim && *dim < first.value_or(std::ssize(shape_))) first = dim;
  });
  return first;
}

std::vector<Ref<Spec>> Composite::rows(int64_t dim) const {
  const OutsideTrace outside(*this);
  std::vector<Ref<Spec>> specs;
  for (const TensorDict& part : unbind(parameters(), dim)) specs.push_back(rebuilt(part, {}));
  return specs;
}

TensorDict Composite::sample(c10::IntArrayRef lead,
                             c10::function_ref<Value(const Spec&)> make) const {
  const std::optional<int64_t> dim = ragged_dim();
  if (!dim) return build(lead, tag_, make);
  std::vector<TensorDict> members;
  for (const Ref<Spec>& row : rows(*dim)) members.push_back(as_composite(row)->sample(lead, make));
  return lazy_stack(std::move(members), std::ssize(lead) + *dim);
}

Value Composite::own_rand(c10::IntArrayRef lead) const {
  return sample(lead, [&](const Spec& spec) { return spec.rand(lead); });
}

Value Composite::own_full(c10::IntArrayRef lead, int64_t fill) const {
  return sample(lead, [&](const Spec& spec) { return spec.full(lead, fill); });
}

TensorDict Composite::parameters() const {
  return build({}, {}, [](const Spec& spec) { return spec.parameters(); });
}

std::optional<at::ScalarType> Composite::dtype() const {
  std::optional<at::ScalarType> common;
  for (const SpecItem& leaf : specified_leaves()) {
    const std::optional<at::ScalarType> own = leaf.spec->dtype();
    if (own && common && own != common) return std::nullopt;
    if (own) common = own;
  }
  return common;
}

bool Composite::own_is_in(const Value& value) const {
  bool holds = value.is_nested();
  if (holds && value.is_lazy()) {
    // Its members may differ in shape, so that its entries cannot be read whole.
    const Lazy stack(value.node());
    const auto dim = static_cast<int64_t>(stack.dim() + shape_.size() - value.node().dim());
    if (dim < 0)
      return std::ranges::all_of(stack.members(),
                                 [&](const TensorDict& member) { return own_is_in(member); });
    return std::ranges::equal(
        rows(dim), stack.members(),
        [](const Ref<Spec>& row, const TensorDict& member) { return row->own_is_in(member); });
  }
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    const Composite* child = as_composite(spec);
    if (!spec || (child != nullptr && child->leaves().empty())) return;
    holds = holds && spec->is_in(value.node().get(key));
  });
  return holds;
}

TensorDict Composite::converted(const char* op, const Value& value,
                                Value (Spec::*convert)(const Value&) const) const {
  if (!value.is_nested())
    fail(ErrorKind::Type, op, ": a Composite takes a tensordict, got ", value.description());
  if (value.is_lazy()) {
    const Lazy stack(value.node());
    const auto dim = static_cast<int64_t>(stack.dim() + shape_.size() - value.node().dim());
    const std::vector<Ref<Spec>> specs = dim < 0 ? std::vector<Ref<Spec>>() : rows(dim);
    if (dim >= 0 && specs.size() != stack.size())
      fail(ErrorKind::Runtime, op, ": the batch size ", value.shape(), " does not end in ",
           c10::IntArrayRef(shape_));
    size_t at = 0;
    return stack.map([&](const TensorDict& member) {
      return (dim < 0 ? this : as_composite(specs[at++]))->converted(op, member, convert);
    });
  }
  TensorDict result = make_node(value.node()->header, entries_of(op, value.node()));
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    if (const Value entry = result.get(key); spec && entry.defined())
      tensorgrove::set(result, key, ((*spec).*convert)(entry));
  });
  return result;
}

Value Composite::own_project(const Value& value) const {
  return converted("project", value, &Spec::project);
}

Value Composite::own_decode(const Value& value) const {
  return converted("decode", value, &Spec::decode);
}

Value Composite::own_encode(const Value& raw) const {
  const TensorDict result = converted("encode", raw, &Spec::encode);
  for (const Key& key : keys_of(result)) at(key);  // refuses what the spec does not name
  if (result.dim() < shape_.size()) set_batch_size(result, to_shape(shape_));
  return result;
}

Ref<Spec> Composite::own_rebuilt(const TensorDict& parameters,
                                 const leaf::Destination& destination) const {
  auto result = make_ref<Composite>(with_dynamic_sizes(pinned(parameters.batch_size())),
                                    options_at(destination).device);
  result->names_ = parameters->header.names;
  result->tag_ = tag_;
  if (result->shape_ == shape_) result->member_dim_ = member_dim_;
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    const Ref<Spec> entry = spec ? spec->rebuilt(parameters.child(key), destination) : spec;
    // Rows of a stack may lack an entry, or all that was in a nested Composite.
    const Composite* child = as_composite(entry);
    const bool is_gone = child != nullptr ? child->empty() && !as_composite(spec)->empty() : !entry;
    if (!spec || !is_gone) result->set(key, entry);
  });
  return result;
}

bool Composite::equals(const Spec& other) const {
  const auto* theirs = dynamic_cast<const Composite*>(&other);
  bool same = theirs != nullptr && shape_ == theirs->shape_ && device_ == theirs->device_ &&
              entries_.size() == theirs->entries_.size() && has_overrides_of(other);
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    const Ref<Spec>* match = same ? theirs->find(key) : nullptr;
    same = match != nullptr && (spec && *match ? spec->equals(**match) : spec == *match);
  });
  return same;
}

std::string Composite::repr() const {
  const char* gap = empty() ? " " : "\n";
  std::string text = c10::str(class_name(), empty() ? "(" : "(\n");
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    text += key.text() + ": " + (spec ? spec->repr() : "None") + ",\n";
  });
  return indented(c10::str(text, "device=", device_ ? device_->str() : "None", ",", gap,
                           "shape=torch.Size(", c10::IntArrayRef(shape_), "),", gap,
                           "data_cls=", tag_.text(), ")"));
}

}  // namespace tensorgrove
