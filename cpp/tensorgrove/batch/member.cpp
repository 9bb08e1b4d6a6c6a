#include "tensorgrove/batch/member.h"

#include <unordered_set>

#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/partition.h"
#include "tensorgrove/specs/narrowing.h"

namespace tensorgrove::batch {
namespace {

const Field* find(c10::ArrayRef<Field> fields, const Path& key) {
  const Field* found = std::ranges::find(fields, key, &Field::key);
  return found != fields.end() ? found : nullptr;
}

/// `next` without what a policy had put there and no step replaced. The batch has that already, and
/// with its gradient.
TensorDict without_echoes(const FrameLayout& layout, const TensorDict& next,
                          c10::ArrayRef<Item> given) {
  std::vector<Path> keys;
  for (const auto& [key, value] : given) {
    if (find(layout.outputs, key) == nullptr && next.get(key).is(value)) keys.push_back(key);
  }
  return keys.empty() ? next : without_empty(exclude(next, keys));
}

}  // namespace

void check_distinct(c10::ArrayRef<Ref<Env>> members) {
  std::unordered_set<const Env*> seen;
  for (const Ref<Env>& member : members) {
    if (!seen.insert(member.get()).second)
      fail(ErrorKind::Value,
           "one environment cannot be several members of a batch: make a new one each time");
  }
}

std::optional<Member::Binding> Member::bind(const SlotDynamics& dynamics) const {
  const auto add_slots = [&](c10::ArrayRef<Field> fields, c10::ArrayRef<Path> keys,
                             std::vector<Slot>& slots) {
    return std::ranges::all_of(keys, [&](const Path& key) {
      const Field* field = find(fields, key);
      if (field == nullptr || !dynamics.has_entry(key, field->shape, field->dtype)) return false;
      slots.push_back({.data = frame_ + field->offset, .dtype = field->dtype});
      return true;
    });
  };
  const StepKeys& keys = step_keys();
  Binding binding;
  std::vector<Slot> reward;
  if (!add_slots(layout_->inputs, dynamics.action_keys, binding.actions) ||
      !add_slots(layout_->outputs, dynamics.observation_keys, binding.observations) ||
      !add_slots(layout_->outputs, Path(keys.reward), reward))
    return std::nullopt;
  binding.outcome.push_back(find(layout_->outputs, keys.reward));
  for (const Key& key : {keys.done, keys.terminated, keys.truncated}) {
    const Field* flag = find(layout_->outputs, key);
    if (flag == nullptr || flag->dtype != at::kBool || flag->size != 1) return std::nullopt;
    binding.outcome.push_back(flag);
  }
  if (layout_->action_count != binding.actions.size() ||
      layout_->outputs.size() != binding.observations.size() + binding.outcome.size())
    return std::nullopt;
  return binding;
}

bool Member::run_on_slots(const Errand& errand) {
  auto dynamics = direct_route() && layout_->batch.empty() && !env_->checks.run_type_checks
                      ? env_->slot_dynamics()
                      : nullptr;
  if (dynamics != dynamics_) {
    binding_ = dynamics ? bind(*dynamics) : std::nullopt;
    dynamics_ = std::move(dynamics);
  }
  Head& head = head_of(frame_);
  head.reads_only_actions = binding_.has_value();
  if (!binding_ || errand.rest.defined() || errand.arguments || head.extra_size > 0) return false;
  const bool steps = head.command == Command::Step;
  const auto is_there = [&](const Field& field) { return field.is_in(frame_); };
  if (steps &&
      !std::ranges::all_of(std::span(layout_->inputs).first(layout_->action_count), is_there))
    return false;

  const Field& reward = *binding_->outcome[0];
  SlotDynamics::Outcome outcome;
  if (steps) {
    outcome = dynamics_->step(binding_->actions, binding_->observations,
                              reinterpret_cast<float*>(frame_ + reward.offset));
  } else {
    dynamics_->reset(binding_->observations);
  }
  frame_[binding_->outcome[1]->offset] = std::byte{outcome.terminated || outcome.truncated};
  frame_[binding_->outcome[2]->offset] = std::byte{outcome.terminated};
  frame_[binding_->outcome[3]->offset] = std::byte{outcome.truncated};
  for (const Field& field : layout_->outputs) field.mark(frame_, steps || &field != &reward);
  return true;
}

TensorDict Member::read_input(const TensorDict& rest) const {
  if (Value(rest).is_lazy() && layout_->inputs.empty()) return copy(rest);
  const TensorDict input = unpack(*layout_, layout_->inputs, {.list = {&frame_, 1}}, frame_);
  unpack_extras(*layout_, frame_, input);
  return rest.defined() ? update(input, copy(rest)) : input;
}

TensorDict Member::write_output(const char* op, TensorDict output) const {
  for (const Field& field : layout_->outputs) {
    const Value value = output.get(field.key);
    if (!value.defined()) continue;
    if (!value.is_tensor() || value.tensor().is_nested() ||
        value.tensor().sizes() != c10::IntArrayRef(field.shape)) {
      fail(ErrorKind::Runtime, op, ": environment ", number_, " gave ", field.key, " as ",
           value.is_tensor() && !value.tensor().is_nested()
               ? c10::str("a tensor of shape ", value.shape())
               : value.description(),
           ", but its spec has shape ", c10::IntArrayRef(field.shape));
    }
    const at::ScalarType dtype = value.tensor().scalar_type();
    if (dtype == field.dtype) continue;
    const Tensor cast = narrowed(value.tensor(), field.dtype);
    if (!cast.defined()) {
      fail(ErrorKind::Runtime, op, ": environment ", number_, " gave ", field.key, " with ",
           dtype_name(dtype), " values that its spec's ", dtype_name(field.dtype), " cannot hold");
    }
    output = set(copy(output), field.key, cast);
  }
  const std::vector<Path> packed = pack(layout_->outputs, output, {.list = {&frame_, 1}}, taking_);
  if (packed.size() == count_leaves(output)) return {};
  // The environment may write to what it returned.
  const TensorDict rest = clone(packed.empty() ? output : without_empty(exclude(output, packed)));
  return taking_ == Taking::Any ? detach(rest) : rest;
}

void Member::run(Errand& errand) {
  const Head& head = head_of(frame_);
  if (head.command == Command::Skip || run_on_slots(errand)) return;
  const TensorDict input = head.has_input ? read_input(errand.rest) : TensorDict();
  const Object arguments = std::exchange(errand.arguments, {});
  if (head.command == Command::Step) {
    const Value preset = taking_ == Taking::Any ? input.get(step_keys().next) : Value();
    const std::vector<Item> given = preset.is_nested() && !has_lazy(preset.node())
                                        ? leaves(preset.node())
                                        : std::vector<Item>();
    errand.rest = write_output(
        "step", without_echoes(*layout_, env_->step(input).child(step_keys().next, "step"), given));
  } else {
    errand.rest = write_output(
        "reset",
        env_->reset(input, {.select_reset_only = head.select_reset_only, .arguments = arguments}));
  }
}

}  // namespace tensorgrove::batch
