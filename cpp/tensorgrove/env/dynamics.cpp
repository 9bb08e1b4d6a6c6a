#include "tensorgrove/env/dynamics.h"

#include <algorithm>

#include "tensorgrove/env/done.h"

namespace tensorgrove {

bool Env::offers_dynamics() {
  return !is_closed && !checks.run_type_checks && leaf::Router().can_allocate() && has_dynamics();
}

std::unique_ptr<Dynamics> Env::dynamics() {
  if (!offers_dynamics()) return nullptr;
  std::unique_ptr<Dynamics> made = make_dynamics();
  // Masks and flags that a reset gives are handled on containers.
  if (checks.allow_done_after_reset || !specs().maskings.empty()) made->traits_.can_reset = false;
  made->owner_ = this;
  made->epoch_ = specs().plan()->epoch;
  made->version_ = specs().version();
  return made;
}

std::unique_ptr<Dynamics> Env::make_dynamics() {
  fail(ErrorKind::Runtime, "an environment that has dynamics must override make_dynamics");
}

bool Dynamics::is_current() const {
  return owner_->offers_dynamics() && owner_->specs_.version() == version_ &&
         Composite::epoch() == epoch_;
}

std::vector<Path> Dynamics::buffer_keys() const {
  std::vector<Path> keys = traits_.outputs;
  for (const Path& flag : env_.specs().plan()->keys_of(Role::Done)) {
    if (std::ranges::count(keys, flag) == 0) keys.push_back(flag);
  }
  return keys;
}

bool Dynamics::bind(StepBuffer outcome) {
  outcome_ = std::move(outcome);
  const std::vector<Path> keys = buffer_keys();
  const auto is_there = [&](const Path& key) { return outcome_.find(key) != nullptr; };
  if (keys.size() != outcome_.slots().size() || !std::ranges::all_of(keys, is_there)) return false;
  std::vector<Slot> slots;
  slots.reserve(traits_.outputs.size());
  for (const Path& key : traits_.outputs) slots.push_back(*outcome_.find(key));
  const auto plan = env_.specs().plan();
  return std::ranges::all_of(plan->groups, [&](const auto& group) { return bind_flags(group); }) &&
         on_bind(std::move(slots));
}

bool Dynamics::bind_flags(const DoneGroup& group) {
  const auto is_written = [&](const Key& name) {
    return std::ranges::count(traits_.outputs, group.prefix / name) > 0;
  };
  for (const auto& [name, spec] : group.flags) {
    const Slot* flag = flags_.emplace_back(outcome_.find(group.prefix / name));
    if (!flag->has_form(spec->shape(), at::kBool)) return false;
    if (is_written(name.back())) continue;
    DerivedFlag& derived = derived_.emplace_back(DerivedFlag{.flag = flag});
    for (const Key& source : sources_of_flag(group, name.back(), is_written)) {
      derived.sources.push_back(outcome_.find(group.prefix / source));
      if (!flag->has_form(derived.sources.back()->tensor)) return false;
    }
  }
  return true;
}

TensorDict Dynamics::step(const TensorDict& input) {
  ++owner_->fast_steps;
  if (TensorDict other = on_step(input); other.defined())
    return env_.complete_step(std::move(other), input);
  for (const auto& [flag, sources] : derived_) {
    for (size_t at = 0; at < flag->size; ++at) {
      std::byte value{0};
      for (const Slot* source : sources) value |= source->data[at];
      flag->data[at] = value;
    }
  }
  if (!env_.specs_.maskings.empty()) env_.take_masks(outcome_.data());
  return {};
}

TensorDict Dynamics::reset(const Tensor& rows) {
  TORCH_CHECK(traits_.can_reset, "these dynamics cannot reset");
  if (TensorDict other = on_reset(rows); other.defined())
    return env_.complete_reset(std::move(other), {});
  for (const Slot* flag : flags_) std::fill_n(flag->data, flag->size, std::byte{0});
  return {};
}

std::function<void()> Dynamics::sampler(const StepBuffer& input) {
  const auto plan = env_.specs().plan();
  if (plan->actions->overrides_within(SpecMethod::Rand)) return {};
  std::vector<std::pair<Ref<Spec>, Slot>> actions;
  for (const auto& [key, spec] : plan->sampled) {
    const Slot* slot = input.find(key);
    const std::optional<at::ScalarType> dtype = spec->dtype();
    if (slot == nullptr || !dtype || !slot->has_form(spec->shape(), *dtype)) return {};
    actions.emplace_back(spec, *slot);
  }
  return [actions = std::move(actions)] {
    for (const auto& [spec, slot] : actions) {
      if (!spec->rand_into(slot.data, 1)) slot.tensor.copy_(spec->rand().tensor());
    }
  };
}

}  // namespace tensorgrove
