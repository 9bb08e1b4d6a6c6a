#include "tensorgrove/env/env_specs.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "tensorgrove/env/rows.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove {
namespace {

const char* role_name(Role role) {
  constexpr std::array kNames{"observation", "action", "reward", "done", "state"};
  return kNames.at(static_cast<size_t>(role));
}

Path full_key(Role role) { return c10::str("full_", role_name(role), "_spec"); }

c10::DimVector with_unit(c10::IntArrayRef shape) {
  c10::DimVector sizes(shape);
  sizes.push_back(1);
  return sizes;
}

/// Lets `change` edit a Composite that may be locked.
void unlocked(Composite& spec, c10::function_ref<void()> change) {
  const bool was_locked = spec.locked();
  spec.set_locked(false);
  const auto relock = c10::make_scope_exit([&] { spec.set_locked(was_locked); });
  change();
}

/// Gives "done" and "terminated" to every level that has a flag.
void complete_flags(Composite& flags) {
  const StepKeys& keys = step_keys();
  for (const SpecItem& leaf : flags.specified_leaves()) {
    const Key& name = leaf.path.back();
    if (name != keys.done && name != keys.terminated && name != keys.truncated) continue;
    for (const Key& wanted : {keys.done, keys.terminated}) {
      const Path path = Path(leaf.path.parent()) / wanted;
      if (flags.find(path) == nullptr) unlocked(flags, [&] { flags.set(path, clone(leaf.spec)); });
    }
  }
}

std::vector<SpecItem> sorted_leaves(const Composite& specs) {
  std::vector<SpecItem> leaves = specs.specified_leaves();
  std::ranges::stable_sort(leaves, {}, [](const SpecItem& leaf) {
    return std::pair(leaf.path.size(), leaf.path.join("\n"));
  });
  return leaves;
}

std::vector<DoneGroup> group_flags(c10::ArrayRef<SpecItem> flags) {
  std::vector<DoneGroup> groups;
  for (const SpecItem& flag : flags) {
    const Path prefix(flag.path.parent());
    if (groups.empty() || groups.back().prefix != prefix) {
      const auto encloses = [&](const DoneGroup& outer) { return is_under(prefix, outer.prefix); };
      groups.push_back({.prefix = prefix,
                        .reset_key = prefix / step_keys().reset,
                        .outermost = std::ranges::none_of(groups, encloses)});
    }
    groups.back().flags.push_back({.path = flag.path.back(), .spec = flag.spec});
  }
  return groups;
}

Ref<Spec> with_own_composites(const Ref<Spec>& spec) {
  const Composite* source = as_composite(spec);
  if (source == nullptr) return spec;
  const Ref<Composite> result = source->blank();
  for (const auto& [key, entry] : source->items()) result->set(key, with_own_composites(entry));
  return result;
}

Ref<Composite> refitted(const Composite& spec, c10::IntArrayRef shape,
                        std::optional<at::Device> device) {
  Ref<Composite> result = composite(spec.items(), shape, device);
  spec.pass_class_to(*result);
  return result;
}

}  // namespace

const StepKeys& step_keys() {
  static const StepKeys keys;
  return keys;
}

EnvSpecs::EnvSpecs(c10::IntArrayRef batch_size, std::optional<at::Device> device)
    : input_(make_ref<Composite>(batch_size, device)),
      output_(make_ref<Composite>(batch_size, device)) {
  if (input_->is_dynamic())
    fail(ErrorKind::Value, "batch_size: the shape ", batch_size, " has a negative size");
  for (const Role role : kRoles) set(role, {});
}

EnvSpecs EnvSpecs::exact(c10::IntArrayRef batch_size, std::optional<at::Device> device) {
  EnvSpecs specs(batch_size, device);
  specs.is_exact_ = true;
  return specs;
}

EnvSpecs EnvSpecs::copy() const {
  EnvSpecs twin = exact(batch_size(), device());
  for (const Role role : kRoles) twin.set(role, with_own_composites(full(role)));
  twin.maskings = maskings;
  return twin;
}

void EnvSpecs::assign(const EnvSpecs& other) {
  is_exact_ = other.is_exact_;
  maskings = other.maskings;
  replace(other.input_, other.output_);
}

Composite& EnvSpecs::parent_of(Role role) const {
  return role == Role::Action || role == Role::State ? *input_ : *output_;
}

void EnvSpecs::replace(Ref<Composite> input, Ref<Composite> output) {
  const bool was_locked = locked();
  std::swap(input_, input);
  std::swap(output_, output);
  plan_.reset();
  ++version_;
  set_locked(was_locked);
}

void EnvSpecs::set_batch_size(c10::IntArrayRef batch_size) {
  if (batch_size == c10::IntArrayRef(this->batch_size())) return;
  EnvSpecs resized(batch_size, device());
  resized.is_exact_ = is_exact_;
  for (const Role role : kRoles) resized.set(role, refitted(*full(role), batch_size, device()));
  replace(resized.input_, resized.output_);
}

void EnvSpecs::set_device(std::optional<at::Device> device) {
  EnvSpecs moved(batch_size(), device);
  moved.is_exact_ = is_exact_;
  for (const Role role : kRoles)
    moved.set(role, refitted(*full(role), full(role)->shape(), device));
  replace(moved.input_, moved.output_);
}

void EnvSpecs::set_all(const Composite& specs) {
  EnvSpecs checked(batch_size(), device());
  checked.is_exact_ = is_exact_;
  for (EnvSpecs* target : {&checked, this}) {
    for (const Role role : kRoles) {
      if (const Ref<Spec>* spec = specs.find(full_key(role))) target->set(role, *spec);
    }
  }
}

Ref<Composite> EnvSpecs::full(Role role) const {
  Composite* spec = as_composite(parent_of(role).at(full_key(role)));
  if (spec == nullptr)
    fail(ErrorKind::Type, "the environment's ", full_key(role), " is no Composite");
  return Ref(spec);
}

Ref<Spec> EnvSpecs::get(Role role) {
  complete(role);
  Ref<Composite> specs = full(role);
  if (role == Role::Observation || role == Role::State) return specs;
  const std::vector<SpecItem> leaves = specs->leaves();
  if (leaves.size() == 1 && leaves.front().path == Path(role_name(role)))
    return leaves.front().spec;
  return specs;
}

void EnvSpecs::set(Role role, const Ref<Spec>& spec) {
  Ref<Spec> specs = spec ? spec : make_ref<Composite>(batch_size(), device());
  // A spec taken from a stack would pass the environment's edits back to that stack.
  if (specs->membership) specs = clone(specs);
  if (as_composite(specs) == nullptr && role == Role::State) {
    fail(ErrorKind::Type, role_name(role), "_spec must be a Composite, got a ", spec->class_name());
  }
  if (!starts_with(to_shape(specs->shape()), to_shape(batch_size()))) {
    fail(ErrorKind::Value, role_name(role), "_spec has shape ", c10::IntArrayRef(specs->shape()),
         ", which does not start with the environment's batch size ",
         c10::IntArrayRef(batch_size()));
  }
  if (as_composite(specs) == nullptr)
    specs = composite(SpecItem{.path = role_name(role), .spec = specs}, batch_size(), device());
  if (role == Role::Done && !is_exact_) complete_flags(*as_composite(specs));
  ++version_;
  Composite& parent = parent_of(role);
  unlocked(parent, [&] { parent.set(full_key(role), specs); });
  full(role)->freeze();
  if (role == Role::Reward) has_default_reward = false;
}

Levels EnvSpecs::levels() const {
  Levels found;
  for (const Role role : kRoles) {
    for (const auto& [key, spec] : full(role)->items({.nested = true})) {
      const bool is_new = std::ranges::count(found, key, &Levels::value_type::first) == 0;
      if (is_new && as_composite(spec) != nullptr && spec->shape() != batch_size() &&
          !spec->is_dynamic())
        found.emplace_back(key, spec->shape());
    }
  }
  return found;
}

void shape_levels(const TensorDict& data, const Levels& levels, ShapeRef lead) {
  for (const auto& [key, sizes] : levels) {
    if (const Value level = data.get(key); level.is_nested())
      set_batch_size(level.node(), concat(lead, to_shape(sizes)));
  }
}

TensorDict EnvSpecs::zeros(std::initializer_list<Role> roles, c10::IntArrayRef lead) const {
  TensorDict td =
      make_node({.batch = concat(to_shape(lead), to_shape(batch_size())), .device = device()});
  for (const Role role : roles) {
    const TensorDict part = full(role)->zero(lead).node();
    td = update(able_to_hold(td, part), part);
  }
  return td;
}

void EnvSpecs::complete(Role role) {
  if (is_exact_) return;
  if (role == Role::Done) complete_flags(*full(role));
  if ((role != Role::Reward && role != Role::Done) || !full(role)->empty()) return;
  const c10::DimVector shape = with_unit(batch_size());
  // Rewards and flags will be computed where the observations are.
  const std::vector<SpecItem> observations = full(Role::Observation)->specified_leaves();
  const auto found = std::ranges::find_if(
      observations, [](const SpecItem& leaf) { return leaf.spec->device().has_value(); });
  const auto beside = found != observations.end() ? found->spec->device() : std::nullopt;
  if (role == Role::Done)
    return set(role, categorical(2, shape, {.dtype = at::kBool, .device = beside}));
  set(role, unbounded(shape, {.device = beside}));
  has_default_reward = true;
}

void EnvSpecs::complete() {
  complete(Role::Reward);
  complete(Role::Done);
}

void EnvSpecs::set_locked(bool locked) {
  input_->set_locked(locked);
  output_->set_locked(locked);
}

std::shared_ptr<const StepPlan> EnvSpecs::plan() {
  if (plan_ && plan_->epoch == Composite::epoch()) return plan_;
  complete();
  input_->watch();
  output_->watch();
  auto plan = std::make_shared<StepPlan>();
  for (const Role role : kRoles) {
    const auto at = static_cast<size_t>(role);
    plan->leaves.at(at) = sorted_leaves(*full(role));
    for (const SpecItem& leaf : plan->leaves.at(at)) plan->keys.at(at).push_back(leaf.path);
  }
  plan->actions = full(Role::Action).get();
  plan->sampled = full(Role::Action)->specified_leaves();
  for (const Path& key : plan->keys_of(Role::Reward)) {
    if (full(Role::State)->find(key) == nullptr) plan->dropped.push_back(key);
  }
  plan->groups = group_flags(plan->leaves_of(Role::Done));
  for (const DoneGroup& group : plan->groups) plan->reset_keys.push_back(group.reset_key);
  plan->epoch = Composite::epoch();
  plan_ = plan;
  return plan;
}

void EnvSpecs::visit(Visitor visitor) const {
  input_->visit_as_child(visitor);
  output_->visit_as_child(visitor);
  if (plan_.use_count() != 1) return;
  // The plan has references of its own, and a subclass of a spec may hold the environment.
  const auto visit_wrappers = [&](const std::vector<SpecItem>& items) {
    for (const SpecItem& item : items) {
      if (void* wrapper = item.spec->wrapper()) visitor(wrapper);
    }
  };
  std::ranges::for_each(plan_->leaves, visit_wrappers);
  visit_wrappers(plan_->sampled);
  for (const DoneGroup& group : plan_->groups) visit_wrappers(group.flags);
}

}  // namespace tensorgrove
