#include "tensorgrove/ops/admit.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/composite.h"

namespace tensorgrove {

TensorDict Composite::build(c10::IntArrayRef lead,
                            c10::function_ref<Value(const Key&, const Spec&)> make) const {
  TensorDict td = make_node({.batch = to_shape(shape_after(lead)), .device = device_});
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    if (spec) tensorgrove::set(td, key, make(key, *spec));
  });
  return td;
}

Value Composite::rand(c10::IntArrayRef lead) const {
  return build(lead, [&](const Key&, const Spec& spec) { return spec.rand(lead); });
}

Value Composite::full(c10::IntArrayRef lead, int64_t fill) const {
  return build(lead, [&](const Key&, const Spec& spec) { return spec.full(lead, fill); });
}

TensorDict Composite::parameters() const {
  return build({}, [](const Key&, const Spec& spec) { return spec.parameters(); });
}

std::optional<at::ScalarType> Composite::dtype() const {
  std::optional<at::ScalarType> common;
  for (const SpecItem& leaf : leaves()) {
    const std::optional<at::ScalarType> own = leaf.spec ? leaf.spec->dtype() : std::nullopt;
    if (own && common && own != common) return std::nullopt;
    if (own) common = own;
  }
  return common;
}

bool Composite::is_in(const Value& value) const {
  bool holds = value.is_nested();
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
  TensorDict result = make_node(value.node()->header, Entries(value.node()->entries()));
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    if (const Value entry = result.get(key); spec && entry.defined())
      tensorgrove::set(result, key, ((*spec).*convert)(entry));
  });
  return result;
}

Value Composite::project(const Value& value) const {
  return converted("project", value, &Spec::project);
}

Value Composite::decode(const Value& value) const {
  return converted("decode", value, &Spec::decode);
}

Value Composite::encode(const Value& raw) const {
  const TensorDict result = converted("encode", raw, &Spec::encode);
  for (const Key& key : result->entries().keys()) at(key);  // refuses what the spec does not name
  if (result.dim() < shape_.size()) set_batch_size(result, to_shape(shape_));
  return result;
}

Ref<Spec> Composite::rebuilt(const TensorDict& parameters,
                             const leaf::Destination& destination) const {
  auto result = make_ref<Composite>(pinned(parameters.batch_size()),
                                    destination.device ? destination.device : device_);
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    result->set(key, spec ? spec->rebuilt(parameters.child(key), destination) : spec);
  });
  return result;
}

bool Composite::equals(const Spec& other) const {
  const auto* theirs = dynamic_cast<const Composite*>(&other);
  bool same = theirs != nullptr && shape_ == theirs->shape_ && device_ == theirs->device_ &&
              entries_.size() == theirs->entries_.size();
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    const Ref<Spec>* match = same ? theirs->find(key) : nullptr;
    same = match != nullptr && (spec && *match ? spec->equals(**match) : spec == *match);
  });
  return same;
}

std::string Composite::repr() const {
  const char* gap = empty() ? " " : "\n";
  std::string text = empty() ? "Composite(" : "Composite(\n";
  for_each([&](const Key& key, const Ref<Spec>& spec) {
    text += key.text() + ": " + (spec ? spec->repr() : "None") + ",\n";
  });
  return indented(c10::str(text, "device=", device_ ? device_->str() : "None", ",", gap,
                           "shape=torch.Size(", c10::IntArrayRef(shape_), "),", gap,
                           "data_cls=None)"));
}

}  // namespace tensorgrove
