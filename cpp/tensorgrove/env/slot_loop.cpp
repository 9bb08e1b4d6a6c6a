#include "tensorgrove/env/slot_loop.h"

#include <algorithm>
#include <cstring>

#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/nn/key_routing.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"

namespace tensorgrove {
namespace {

/// A tensor of the frame, with its memory at hand.
struct Place {
  Tensor tensor;
  std::byte* data;
  size_t size;

  void fill_from(const std::byte* source) const {
    if (size > 0) std::memcpy(data, source, size);
  }
};

/// Steps on one private transition, the frame, which is overwritten and recorded again and again.
/// It is never lent: a policy gets copies of its inputs.
class SlotLoop {
 public:
  SlotLoop(std::shared_ptr<SlotDynamics> dynamics, TensorDict frame, const RolloutOptions& options)
      : dynamics_(std::move(dynamics)), frame_(std::move(frame)), options_(options) {}

  /// Finds every entry in the frame. Returns false if it does not have just the expected ones.
  bool bind(const StepPlan& plan, Recorder& recorder) {
    const StepKeys& keys = step_keys();
    const Path next = keys.next;
    const std::vector<Path> flag_keys{keys.done, keys.terminated, keys.truncated};
    const std::vector<Path>& observed = dynamics_->observation_keys;
    std::vector<Place> actions;
    const bool has_all =
        find({}, dynamics_->action_keys, actions) && find({}, observed, observations_) &&
        find(next, observed, next_observations_) && find({}, flag_keys, flags_) &&
        find(next, flag_keys, next_flags_) && find(next, Path(keys.reward), reward_);
    if (!has_all || plan.keys_of(Role::Reward) != std::vector{Path(keys.reward)} ||
        leaves(frame_.child(next)).size() != observed.size() + flag_keys.size() + 1 ||
        !std::ranges::equal(observations_, next_observations_, is_alike) ||
        !std::ranges::equal(flags_, next_flags_, is_alike)) {
      return false;
    }
    action_slots_ = slots_of(actions);
    observation_slots_ = slots_of(observations_);
    next_slots_ = slots_of(next_observations_);
    return bind_policy(plan) && recorder.bind(frame_);
  }

  Resumption run(int64_t max_steps, Recorder& recorder) {
    auto* const reward = reinterpret_cast<float*>(reward_.front().data);
    while (true) {
      if (host.check_interrupt != nullptr) host.check_interrupt();
      if (!options_.policy) {
        draw_actions();
      } else if (const std::vector<Value> results = run_policy(); !store(results)) {
        return hand_back(results);
      }
      const auto [terminated, truncated] = dynamics_->step(action_slots_, next_slots_, reward);
      const bool done = terminated || truncated;
      *next_flags_[0].data = std::byte{done};
      *next_flags_[1].data = std::byte{terminated};
      *next_flags_[2].data = std::byte{truncated};
      recorder.record_bound();
      if (recorder.steps() == max_steps || (done && options_.when_done != WhenDone::Reset))
        return {};
      if (done) {
        dynamics_->reset(observation_slots_);
      } else {
        for (size_t i = 0; i < observations_.size(); ++i)
          observations_[i].fill_from(next_observations_[i].data);
      }
      for (const Place& flag : flags_) *flag.data = std::byte{0};
    }
  }

 private:
  static bool is_alike(const Place& a, const Place& b) { return has_form_of(a.tensor, b); }

  static bool has_form_of(const Tensor& tensor, const Place& place) {
    return tensor.dtype() == place.tensor.dtype() && tensor.sizes() == place.tensor.sizes();
  }

  static std::vector<Slot> slots_of(const std::vector<Place>& places) {
    std::vector<Slot> slots;
    slots.reserve(places.size());
    for (const Place& place : places)
      slots.push_back({.data = place.data, .dtype = place.tensor.scalar_type()});
    return slots;
  }

  bool find(const Path& prefix, c10::ArrayRef<Path> keys, std::vector<Place>& places) const {
    for (const Path& key : keys) {
      const Value* value = frame_.find(prefix / key);
      if (value == nullptr || !value->is_tensor()) return false;
      const Tensor& tensor = value->tensor();
      places.push_back(
          {.tensor = tensor, .data = leaf::mutable_bytes(tensor), .size = tensor.nbytes()});
    }
    return true;
  }

  bool bind_policy(const StepPlan& plan) {
    if (options_.policy) {
      const std::optional<PolicyRouting>& routing = options_.routing;
      const auto is_ahead = [](const Path& key) { return key.front() == step_keys().next; };
      return routing && std::ranges::none_of(routing->in_keys, is_ahead) &&
             std::ranges::none_of(routing->out_keys, is_ahead) &&
             find({}, routing->in_keys, inputs_) && find({}, routing->out_keys, outputs_);
    }
    // In the order in which the container loop draws them.
    for (const auto& [key, spec] : plan.sampled) {
      if (!find({}, key, outputs_)) return false;
      const Tensor& place = outputs_.back().tensor;
      if (spec->dtype() != place.scalar_type() || c10::IntArrayRef(spec->shape()) != place.sizes())
        return false;
      action_specs_.push_back(spec);
    }
    return true;
  }

  void draw_actions() const {
    for (size_t i = 0; i < action_specs_.size(); ++i) {
      if (action_specs_[i]->rand_into(outputs_[i].data, 1)) continue;
      outputs_[i].tensor.copy_(action_specs_[i]->rand().tensor());
    }
  }

  std::vector<Value> run_policy() const {
    c10::SmallVector<Value, 4> lent;
    for (const Place& input : inputs_) lent.emplace_back(leaf::clone(router_, input.tensor));
    std::vector<Value> results = options_.routing->function(lent);
    // What a policy does to its inputs in place is recorded, as in the container loop.
    for (size_t i = 0; i < lent.size(); ++i) {
      if (fits(lent[i], inputs_[i])) inputs_[i].fill_from(leaf::bytes(lent[i].tensor()));
    }
    return results;
  }

  bool fits(const Value& value, const Place& place) const {
    return value.is_tensor() && router_.direct(value.tensor()) &&
           has_form_of(value.tensor(), place) && value.tensor().is_contiguous();
  }

  bool store(const std::vector<Value>& results) const {
    if (!std::ranges::equal(results, outputs_, [&](const Value& value, const Place& place) {
          return fits(value, place);
        }))
      return false;
    for (size_t i = 0; i < results.size(); ++i)
      outputs_[i].fill_from(leaf::bytes(results[i].tensor()));
    return true;
  }

  Resumption hand_back(const std::vector<Value>& results) const {
    const TensorDict input = exclude(frame_, Path(step_keys().next));
    nn::write_outputs(input, options_.routing->out_keys, results);
    return {.input = input, .has_action = true};
  }

  std::shared_ptr<SlotDynamics> dynamics_;
  TensorDict frame_;
  const RolloutOptions& options_;
  leaf::Router router_;
  std::vector<Place> observations_, next_observations_, flags_, next_flags_, reward_;
  /// What the policy reads and writes. Random actions are outputs too.
  std::vector<Place> inputs_, outputs_;
  std::vector<Ref<Spec>> action_specs_;
  std::vector<Slot> action_slots_, observation_slots_, next_slots_;
};

bool is_watched(const Env& env, const RolloutOptions& options) {
  const auto moves = [](const std::optional<at::Device>& device) {
    return device && !device->is_cpu();
  };
  return options.callback || options.next_action || moves(options.policy_device) ||
         moves(options.storing_device) || env.checks.run_type_checks;
}

}  // namespace

Resumption run_on_slots(Env& env, int64_t max_steps, const RolloutOptions& options,
                        Recorder& recorder, const TensorDict& input, const TensorDict& outcome) {
  const StepKeys& keys = step_keys();
  if (is_watched(env, options) || input.dim() > 0 || input.contains(keys.step) ||
      input.contains(keys.next))
    return {.input = input};
  std::shared_ptr<SlotDynamics> dynamics = env.slot_dynamics();
  if (!dynamics) return {.input = input};
  const TensorDict transition = set(copy(input), keys.next, outcome);
  const leaf::Router router;
  const auto is_plain = [&](const Item& item) {
    return item.value.is_tensor() && router.direct(item.value.tensor());
  };
  if (!std::ranges::all_of(leaves(transition), is_plain)) return {.input = input};

  SlotLoop loop(std::move(dynamics), clone(contiguous(transition)), options);
  return loop.bind(*env.specs().plan(), recorder) ? loop.run(max_steps, recorder)
                                                  : Resumption{.input = input};
}

}  // namespace tensorgrove
