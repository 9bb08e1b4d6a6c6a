#include "tensorgrove/specs/stacked.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove {
namespace {

using Specs = c10::ArrayRef<Ref<Spec>>;

const Spec& first_of(Specs specs) {
  for (const Ref<Spec>& spec : specs) {
    if (spec) return *spec;
  }
  fail(ErrorKind::Value, "stack: there is no spec to stack");
}

/// What `get` gives for all of `specs`, or nothing if they disagree.
template <class Get>
auto common(Specs specs, Get get) {
  auto first = get(first_of(specs));
  const auto agrees = [&](const Ref<Spec>& spec) { return !spec || get(*spec) == first; };
  return std::ranges::all_of(specs, agrees) ? first : std::nullopt;
}

c10::DimVector stacked_shape(Specs specs, size_t dim) {
  const c10::DimVector& first = first_of(specs).shape();
  c10::DimVector shape = first;
  for (const Ref<Spec>& spec : specs) {
    const c10::IntArrayRef own = spec ? spec->shape() : first;
    if (own.size() != first.size() || dim > own.size() ||
        !std::equal(own.begin(), own.begin() + dim, first.begin())) {
      fail(ErrorKind::Runtime, "stack: specs of shapes ", c10::IntArrayRef(first), " and ", own,
           " cannot be stacked along dimension ", dim);
    }
    for (size_t at = dim; at < own.size(); ++at)
      shape[at] = own[at] == shape[at] ? own[at] : kRagged;
  }
  shape.insert(shape.begin() + dim, std::ssize(specs));
  return shape;
}

/// Whether two leaves differ in their parameters at most.
bool are_alike(const Spec& first, const Ref<Spec>& other, size_t dim) {
  if (!other || other->class_name() != first.class_name() || other->shape() != first.shape() ||
      as_stacked(other) != nullptr || first.overrides_within(SpecMethod::Rand) ||
      first.overrides_within(SpecMethod::Zero))
    return false;
  // The parameters of a Choice are nested, and may differ further down.
  if (first.class_name() == "Choice")
    return dim <= first.parameters().dim() && first.equals(*other);
  const TensorDict mine = first.parameters();
  const TensorDict theirs = other->parameters();
  return dim <= mine.dim() && mine->entries().keys() == theirs->entries().keys() &&
         first.rebuilt(theirs, {})->equals(*other);
}

/// How many dimensions the members have that shape operations may change; at least `dim`.
size_t count_free_dims(Specs members, c10::IntArrayRef stacked_shape, size_t dim) {
  size_t rank = dim;
  while (rank + 1 < stacked_shape.size() && stacked_shape[rank + 1] > 0) ++rank;
  for (const Ref<Spec>& member : members) {
    if (member && rank > dim) rank = std::max(dim, std::min(rank, member->parameters().dim()));
  }
  return rank;
}

/// A spec like `model` whose values have no elements, if it has dimensions after the first `rank`.
/// If some of those vary in its stack, whose shape is `whole`, only they become empty.
Ref<Spec> without_elements(const Ref<Spec>& model, size_t rank, c10::IntArrayRef whole) {
  if (const StackedSpec* stacked = as_stacked(model)) {
    std::vector<Ref<Spec>> members = stacked->members();
    const size_t kept = stacked->dim() < rank ? rank - 1 : rank;
    for (Ref<Spec>& member : members)
      member = member ? without_elements(member, kept, whole) : member;
    return make_ref<StackedSpec>(std::move(members), stacked->dim());
  }
  TensorDict parameters = model->parameters();
  std::vector<int64_t> all;
  std::vector<int64_t> varying;
  for (size_t dim = rank; dim < parameters.dim(); ++dim) {
    all.push_back(static_cast<int64_t>(dim));
    if (whole[whole.size() - model->shape().size() + dim] == kRagged) varying.push_back(all.back());
  }
  for (const int64_t dim : varying.empty() ? all : varying)
    parameters = narrow(parameters, dim, 0, 0);
  return model->rebuilt(parameters, {});
}

/// `leaf` with an empty spec for each missing member. `rank` is that of its Composite.
Ref<Spec> filled(const Ref<Spec>& leaf, size_t rank) {
  const StackedSpec* stacked = as_stacked(leaf);
  if (stacked == nullptr) return leaf;
  const size_t member_rank = stacked->dim() < rank ? rank - 1 : rank;
  std::vector<Ref<Spec>> members = stacked->members();
  for (Ref<Spec>& member : members) member = filled(member, member_rank);
  const Ref<Spec> model = *std::ranges::find_if(
      members, [](const Ref<Spec>& member) { return static_cast<bool>(member); });
  for (Ref<Spec>& member : members)
    member = member ? member : without_elements(model, member_rank, leaf->shape());
  return make_ref<StackedSpec>(std::move(members), stacked->dim());
}

Ref<Spec> stack_at(Specs specs, size_t dim);

Ref<Spec> stack_composites(Specs specs, size_t dim) {
  const c10::DimVector shape = stacked_shape(specs, dim);
  const Spec& first = first_of(specs);
  const auto differs = [&](const Ref<Spec>& spec) {
    return spec && spec->shape() != first.shape();
  };
  if (std::ranges::any_of(specs, differs))
    fail(ErrorKind::Runtime, "stack: the Composites must have one shape");
  if (std::ranges::any_of(
          specs, [&](const Ref<Spec>& spec) { return spec && !first.has_overrides_of(*spec); })) {
    fail(ErrorKind::Type,
         "stack: Composites that override methods must have one class and equal attributes. "
         "Override those of their entries instead.");
  }
  const auto result =
      make_ref<Composite>(shape, common(specs, [](const Spec& spec) { return spec.device(); }));
  if (first.overrides_any()) first.pass_class_to(*result);
  if (std::ranges::any_of(specs,
                          [&](const Ref<Spec>& spec) { return !spec || !first.equals(*spec); }))
    result->set_member_dim(dim);
  for (const Ref<Spec>& spec : specs) {
    for (const SpecItem& item : spec ? as_composite(spec)->items() : std::vector<SpecItem>()) {
      if (!item.spec || result->find(item.path) != nullptr) continue;
      std::vector<Ref<Spec>> entries;
      for (const Ref<Spec>& member : specs) {
        const Ref<Spec>* found = member ? as_composite(member)->find(item.path) : nullptr;
        entries.push_back(found != nullptr ? *found : Ref<Spec>());
      }
      result->set(item.path, stack_at(entries, dim));
    }
  }
  const auto& model = static_cast<const Composite&>(first);
  result->set_tag(model.tag());
  if (!model.names().empty()) result->set_names(model.names().with_dim(dim, {}).list(shape.size()));
  return result;
}

Ref<Spec> stack_at(Specs specs, size_t dim) {
  const Spec& first = first_of(specs);
  const auto nested = std::ranges::count_if(specs, as_composite);
  if (nested + std::ranges::count(specs, Ref<Spec>()) == std::ssize(specs))
    return stack_composites(specs, dim);
  if (nested > 0) fail(ErrorKind::Runtime, "stack: a Composite cannot be stacked with a leaf spec");
  const bool is_object = first.class_name() == "NonTensor";
  const auto is_like = [&](const Ref<Spec>& spec) {
    // Examples need not agree.
    if (is_object && spec)
      return spec->class_name() == "NonTensor" && spec->shape() == first.shape() &&
             first.has_overrides_of(*spec);
    return are_alike(first, spec, dim);
  };
  std::vector<TensorDict> parameters;
  std::vector<Ref<Spec>> members;
  if (std::ranges::all_of(specs, is_like)) {
    for (const Ref<Spec>& spec : specs) parameters.push_back(spec->parameters());
    return first.rebuilt(stack(parameters, static_cast<int64_t>(dim)), {});
  }
  for (const Ref<Spec>& spec : specs) members.push_back(spec ? clone(spec) : spec);
  return make_ref<StackedSpec>(std::move(members), dim);
}

}  // namespace

StackedSpec::StackedSpec(std::vector<Ref<Spec>> members, size_t dim)
    : Spec(stacked_shape(members, dim),
           common(members, [](const Spec& spec) { return spec.device(); }),
           common(members, [](const Spec& spec) { return spec.dtype(); })),
      members_(std::move(members)),
      dim_(dim),
      free_rank_(count_free_dims(members_, shape_, dim)) {
  const auto is_odd = [](const Ref<Spec>& member) {
    return !member || (as_stacked(member) != nullptr && as_stacked(member)->is_ragged());
  };
  is_ragged_ = is_dynamic() || !dtype() || std::ranges::any_of(members_, is_odd);
  for_each_child([](Spec& member) { member.freeze(); });
}

void StackedSpec::mark_dynamic(c10::IntArrayRef lead) {
  if (!std::equal(lead.begin(), lead.end(), shape_.begin()))
    fail(ErrorKind::Value, "a Stacked spec cannot be given the varying sizes ", lead);
}

Value StackedSpec::join(size_t lead_rank,
                        c10::function_ref<Value(size_t, const Spec&)> make) const {
  const auto dim = static_cast<int64_t>(lead_rank + dim_);
  if (is_ragged_ && (dim > 0 || !dtype() || std::ranges::count(members_, Ref<Spec>()) > 0))
    fail(ErrorKind::Runtime, "no one tensor can hold a value of this spec. Index it first.\n",
         repr());
  std::vector<Tensor> parts;
  parts.reserve(members_.size());
  for (size_t at = 0; at < members_.size(); ++at)
    parts.push_back(as_tensor("stack", make(at, *members_[at])));
  return is_ragged_ ? leaf::nest(parts, at::kStrided) : aten::stack(parts, dim);
}

std::vector<Tensor> StackedSpec::split(const Value& value) const {
  if (!value.is_tensor() || std::cmp_less(value.tensor().dim(), shape_.size())) return {};
  const int64_t dim = value.tensor().dim() - std::ssize(shape_) + static_cast<int64_t>(dim_);
  if (value.tensor().is_nested() && dim > 0) return {};
  std::vector<Tensor> parts = value.tensor().unbind(dim);
  return parts.size() == members_.size() ? parts : std::vector<Tensor>();
}

Value StackedSpec::own_rand(c10::IntArrayRef lead) const {
  return join(lead.size(), [&](size_t, const Spec& member) { return member.rand(lead); });
}

Value StackedSpec::own_full(c10::IntArrayRef lead, int64_t fill) const {
  return join(lead.size(), [&](size_t, const Spec& member) { return member.full(lead, fill); });
}

bool StackedSpec::own_is_in(const Value& value) const {
  return std::ranges::equal(
      members_, split(value),
      [](const Ref<Spec>& member, const Tensor& part) { return !member || member->is_in(part); });
}

Value StackedSpec::own_project(const Value& value) const {
  const std::vector<Tensor> parts = split(value);
  if (parts.empty())
    fail(ErrorKind::Runtime, "project: the value does not end in the spec's shape, ",
         c10::IntArrayRef(shape_));
  return join(value.tensor().dim() - shape_.size(),
              [&](size_t at, const Spec& member) { return member.project(parts[at]); });
}

bool StackedSpec::has_subclasses() const {
  return !is_ragged_ && std::ranges::any_of(members_, [](const Ref<Spec>& member) {
    return member->overrides_any() ||
           (as_stacked(member) != nullptr && as_stacked(member)->has_subclasses());
  });
}

Value StackedSpec::own_encode(const Value& raw) const {
  if (!has_subclasses()) return Spec::own_encode(raw);
  const std::vector<Tensor> parts = as_tensor("encode", raw).unbind(static_cast<int64_t>(dim_));
  if (parts.size() != members_.size())
    fail(ErrorKind::Runtime, "encode: the value has ", parts.size(), " rows, not ",
         members_.size());
  return join(0, [&](size_t at, const Spec& member) { return member.encode(parts[at]); });
}

Value StackedSpec::own_decode(const Value& value) const {
  const std::vector<Tensor> parts = has_subclasses() ? split(value) : std::vector<Tensor>();
  if (parts.empty()) return value;
  return join(value.tensor().dim() - shape_.size(),
              [&](size_t at, const Spec& member) { return member.decode(parts[at]); });
}

TensorDict StackedSpec::parameters() const {
  // Each element is numbered `row * count + member`, where rows span a member's free dimensions.
  const auto dim = static_cast<int64_t>(dim_);
  c10::DimVector sizes = sample_shape();
  sizes.resize(free_rank_ + 1);
  const Shape batch = to_shape(sizes);
  std::rotate(sizes.begin() + dim, sizes.begin() + dim + 1, sizes.end());
  return set(make_node({.batch = batch}), "position",
             aten::arange(c10::multiply_integers(sizes), at::kLong).view(sizes).movedim(-1, dim));
}

Ref<Spec> StackedSpec::own_rebuilt(const TensorDict& parameters,
                                   const leaf::Destination& destination) const {
  const Tensor positions = parameters.tensor("position").cpu();
  if (positions.numel() == 0) fail(ErrorKind::Index, "a stacked spec cannot be empty");
  const Tensor chosen = positions.remainder(std::ssize(members_));
  for (int64_t dim = positions.dim() - 1; dim >= 0; --dim) {
    if (chosen.eq(chosen.narrow(dim, 0, 1)).all().is_nonzero()) continue;
    std::vector<Ref<Spec>> parts;
    for (const Tensor& part : positions.unbind(dim))
      parts.push_back(rebuilt(set(make_node({}), "position", part), destination));
    const bool has_any = std::ranges::count(parts, Ref<Spec>()) < std::ssize(parts);
    return has_any ? stack_at(parts, dim) : Ref<Spec>();
  }
  // All of it comes from one member.
  const Ref<Spec>& member = members_[chosen.flatten()[0].item<int64_t>()];
  if (!member) return member;
  const TensorDict own = member->parameters();
  const ShapeRef batch = own.batch_size();
  const TensorDict rows =
      reshape(own, concat({numel(batch.slice(0, free_rank_))}, batch.slice(free_rank_)));
  const Tensor row = positions.div(std::ssize(members_), "floor");
  return member->rebuilt(
      index(rows, {row.dim() == 0 ? IndexItem(row.item<int64_t>()) : IndexItem(row)}), destination);
}

bool StackedSpec::equals(const Spec& other) const {
  const auto* theirs = dynamic_cast<const StackedSpec*>(&other);
  return theirs != nullptr && dim_ == theirs->dim_ && has_overrides_of(other) &&
         std::ranges::equal(members_, theirs->members_, [](const Ref<Spec>& a, const Ref<Spec>& b) {
           return a && b ? a->equals(*b) : a == b;
         });
}

std::string StackedSpec::repr() const {
  std::string text =
      c10::str("Stacked(\nshape=torch.Size(", c10::IntArrayRef(shape_), "),\ndim=", dim_);
  for (const Ref<Spec>& member : members_) text += ",\n" + (member ? member->repr() : "None");
  return indented(text + ")");
}

void StackedSpec::for_each_child(c10::function_ref<void(Spec&)> action) const {
  for (const Ref<Spec>& member : members_) {
    if (member) action(*member);
  }
}

Ref<Spec> stack(Specs specs, int64_t dim) {
  return stack_at(specs, wrap_dim("stack", dim, first_of(specs).shape().size() + 1));
}

Ref<Spec> consolidate(const Ref<Spec>& spec, bool recurse) {
  const Composite* source = as_composite(spec);
  if (source == nullptr) return spec;
  const Ref<Composite> result = source->blank();
  for (const auto& [key, entry] : source->items())
    result->set(key, filled(recurse ? consolidate(entry) : entry, source->shape().size()));
  return result;
}

}  // namespace tensorgrove
