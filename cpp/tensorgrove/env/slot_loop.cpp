#include "tensorgrove/env/slot_loop.h"

#include <algorithm>
#include <cstring>

#include "tensorgrove/env/done.h"
#include "tensorgrove/env/overwriter.h"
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

bool has_form_of(const Tensor& tensor, const Place& place) {
  return tensor.dtype() == place.tensor.dtype() && tensor.sizes() == place.tensor.sizes();
}

bool is_alike(const Place& a, const Place& b) { return has_form_of(a.tensor, b); }

/// A loop on one private transition, the frame, which is overwritten and recorded again and again.
/// It is never lent. A policy gets copies of what the environment gave, and as in the container
/// loop, the very tensors that it gave itself or that the rollout started with.
class FrameLoop {
 protected:
  FrameLoop(TensorDict frame, TensorDict input, const RolloutOptions& options)
      : frame_(std::move(frame)), options_(options), first_input_(std::move(input)) {}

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
             find({}, routing->in_keys, inputs_) && find({}, routing->out_keys, outputs_) &&
             bind_passengers(*routing);
    }
    if (plan.actions->overrides_within(SpecMethod::Rand)) return false;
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

  /// Puts the action in the frame, or else says where the container loop goes on.
  std::optional<Resumption> choose_action() {
    check_interrupt();
    if (options_.policy) return run_policy();
    draw_actions();
    return std::nullopt;
  }

  /// `input`, which comes from the frame, with the tensors that the frame has only copies of.
  TensorDict with_passengers(const TensorDict& input) const {
    for (const Passenger& passenger : passengers_) set(input, passenger.key, passenger.value);
    return input;
  }

  bool fits(const Value& value, const Place& place) const {
    return value.is_tensor() && router_.direct(value.tensor()) &&
           has_form_of(value.tensor(), place) && value.tensor().is_contiguous();
  }

  TensorDict frame_;
  const RolloutOptions& options_;

 private:
  /// An entry that goes from step to step untouched by the environment. The policy may own it.
  struct Passenger {
    Path key;
    Value value;
    Place place;
    /// Its position among the policy's results, if it is one.
    std::optional<size_t> result;
  };

  bool bind_passengers(const PolicyRouting& routing) {
    const TensorDict outcome = frame_.child(step_keys().next);
    for (const auto& [key, value] : leaves(first_input_)) {
      const auto result =
          std::ranges::find(routing.out_keys.rbegin(), routing.out_keys.rend(), key);
      const bool is_result = result != routing.out_keys.rend();
      if (outcome.contains(key) || (is_result && std::ranges::count(routing.in_keys, key) == 0))
        continue;
      std::vector<Place> place;
      if (!find({}, key, place)) return false;
      passengers_.push_back({.key = key, .value = value, .place = place.front()});
      if (is_result) passengers_.back().result = routing.out_keys.rend() - result - 1;
    }
    for (const Path& key : routing.in_keys) {
      const auto passenger = std::ranges::find(passengers_, key, &Passenger::key);
      lent_as_is_.push_back(passenger != passengers_.end() ? &passenger->value : nullptr);
    }
    return true;
  }

  void draw_actions() const {
    for (size_t i = 0; i < action_specs_.size(); ++i) {
      if (action_specs_[i]->rand_into(outputs_[i].data, 1)) continue;
      outputs_[i].tensor.copy_(action_specs_[i]->rand().tensor());
    }
  }

  std::optional<Resumption> run_policy() {
    c10::SmallVector<Value, 4> lent;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      lent.push_back(lent_as_is_[i] != nullptr ? *lent_as_is_[i]
                                               : Value(leaf::clone(router_, inputs_[i].tensor)));
    }
    const std::vector<Value> results = options_.routing->function(lent);
    const auto fits_place = [&](const Value& value, const Place& place) {
      return fits(value, place);
    };
    const auto stays = [&](const Passenger& passenger) {
      return passenger.result || fits(passenger.value, passenger.place);
    };
    if (!std::ranges::equal(lent, inputs_, fits_place) ||
        !std::ranges::equal(results, outputs_, fits_place) ||
        !std::ranges::all_of(passengers_, stays))
      return hand_back(lent, results);
    // What a policy does in place is recorded, as in the container loop.
    for (size_t i = 0; i < lent.size(); ++i) inputs_[i].fill_from(leaf::bytes(lent[i].tensor()));
    for (Passenger& passenger : passengers_) {
      if (passenger.result) {
        passenger.value = results[*passenger.result];
      } else {
        passenger.place.fill_from(leaf::bytes(passenger.value.tensor()));
      }
    }
    for (size_t i = 0; i < results.size(); ++i)
      outputs_[i].fill_from(leaf::bytes(results[i].tensor()));
    return std::nullopt;
  }

  Resumption hand_back(c10::ArrayRef<Value> lent, c10::ArrayRef<Value> results) const {
    const TensorDict input = with_passengers(exclude(frame_, Path(step_keys().next)));
    for (size_t i = 0; i < lent.size(); ++i) set(input, options_.routing->in_keys[i], lent[i]);
    nn::write_outputs(input, options_.routing->out_keys, results);
    return {.input = input, .has_action = true};
  }

  leaf::Router router_;
  TensorDict first_input_;
  /// What the policy reads and writes. Random actions are outputs too.
  std::vector<Place> inputs_, outputs_;
  std::vector<Passenger> passengers_;
  /// For each input, the value of its passenger, or null.
  std::vector<const Value*> lent_as_is_;
  std::vector<Ref<Spec>> action_specs_;
};

class SlotLoop : FrameLoop {
 public:
  SlotLoop(std::shared_ptr<SlotDynamics> dynamics, TensorDict frame, TensorDict input,
           const RolloutOptions& options)
      : FrameLoop(std::move(frame), std::move(input), options), dynamics_(std::move(dynamics)) {}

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
      if (const auto resumption = choose_action()) return *resumption;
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
  static std::vector<Slot> slots_of(const std::vector<Place>& places) {
    std::vector<Slot> slots;
    slots.reserve(places.size());
    for (const Place& place : places)
      slots.push_back({.data = place.data, .dtype = place.tensor.scalar_type()});
    return slots;
  }

  std::shared_ptr<SlotDynamics> dynamics_;
  std::vector<Place> observations_, next_observations_, flags_, next_flags_, reward_;
  std::vector<Slot> action_slots_, observation_slots_, next_slots_;
};

class OverwritingLoop : FrameLoop {
 public:
  OverwritingLoop(Env& env, Overwriter& overwriter, TensorDict frame, TensorDict input,
                  const RolloutOptions& options)
      : FrameLoop(std::move(frame), std::move(input), options),
        env_(env),
        overwriter_(overwriter) {}

  /// Finds every entry in the frame. Returns false if it does not have just the expected ones.
  bool bind(c10::ArrayRef<Path> written, Recorder& recorder) {
    const auto plan = env_.specs().plan();
    const Path next = step_keys().next;
    std::vector<Place> places;
    if (!find(next, written, places)) return false;
    std::ranges::transform(places, std::back_inserter(written_), &Place::tensor);
    for (const Item& item : leaves(frame_.child(next))) {
      if (!has(written, item.path) && !has(plan->keys_of(Role::Done), item.path)) return false;
      if (!has(plan->dropped, item.path)) carried_keys_.push_back(item.path);
    }
    const auto bind_group = [&](const DoneGroup& group) { return bind_flags(group, written); };
    return find({}, carried_keys_, carried_) && find(next, carried_keys_, next_carried_) &&
           std::ranges::equal(carried_, next_carried_, is_alike) &&
           std::ranges::all_of(plan->groups, bind_group) && bind_policy(*plan) &&
           recorder.bind(frame_);
  }

  Resumption run(int64_t max_steps, Recorder& recorder) {
    const std::function<bool()> step = overwriter_.step_over(frame_, written_);
    while (true) {
      if (const auto resumption = choose_action()) return *resumption;
      const bool is_intact = step();
      for (const Derived& flag : derived_) flag.derive();
      is_intact ? recorder.record_bound() : recorder.record(frame_);
      const bool done = std::ranges::any_of(endings_, is_set);
      if (recorder.steps() == max_steps || (done && options_.when_done != WhenDone::Reset))
        return {};
      if (is_intact && !done) {
        for (size_t i = 0; i < carried_.size(); ++i) carried_[i].fill_from(next_carried_[i].data);
        continue;
      }
      const TensorDict input = env_.maybe_reset(env_.step_mdp(frame_));
      if (!is_intact || !load(input)) return {.input = with_passengers(input)};
    }
  }

 private:
  /// A flag that is set wherever one of `sources` is.
  struct Derived {
    Place flag;
    std::vector<Place> sources;

    void derive() const {
      std::fill_n(flag.data, flag.size, std::byte{0});
      for (const Place& source : sources)
        std::transform(flag.data, flag.data + flag.size, source.data, flag.data, std::bit_or());
    }
  };

  static bool has(c10::ArrayRef<Path> keys, const Path& key) {
    return std::ranges::find(keys, key) != keys.end();
  }

  static bool is_set(const Place& flag) {
    return std::any_of(flag.data, flag.data + flag.size, std::to_integer<bool>);
  }

  /// By the rules of `complete_done`.
  bool bind_flags(const DoneGroup& group, c10::ArrayRef<Path> written) {
    const StepKeys& keys = step_keys();
    const Path level = Path(keys.next) / group.prefix;
    const auto derive = [&](const Key& name, std::vector<Path> sources) {
      if (has(written, group.prefix / name)) return true;
      std::erase_if(sources, [&](const Path& key) { return !has(written, group.prefix / key); });
      sources.emplace_back(name);
      std::vector<Place> places;
      const auto is_flag = [&](const Place& place) {
        return place.tensor.scalar_type() == at::kBool && is_alike(place, places.back());
      };
      if (!find(level, sources, places) || !std::ranges::all_of(places, is_flag)) return false;
      derived_.push_back({.flag = places.back(), .sources = {places.begin(), places.end() - 1}});
      return true;
    };
    return derive(keys.done, {keys.terminated, keys.truncated}) &&
           derive(keys.terminated, {keys.done}) &&
           (!group.outermost || find(level, Path(keys.done), endings_));
  }

  /// Copies what a reset gave into the frame. Returns false if it has another form.
  bool load(const TensorDict& input) const {
    for (size_t i = 0; i < carried_.size(); ++i) {
      const Value value = input.get(carried_keys_[i]);
      if (!fits(value, carried_[i])) return false;
      carried_[i].fill_from(leaf::bytes(value.tensor()));
    }
    return true;
  }

  Env& env_;
  Overwriter& overwriter_;
  std::vector<Tensor> written_;
  /// What goes from "next" to the root after each step.
  std::vector<Path> carried_keys_;
  std::vector<Place> carried_, next_carried_;
  std::vector<Derived> derived_;
  /// The flags that end an episode.
  std::vector<Place> endings_;
};

bool is_watched(const Env& env, const RolloutOptions& options) {
  const auto moves = [](const std::optional<at::Device>& device) {
    return device && !device->is_cpu();
  };
  return options.callback || options.next_action || moves(options.policy_device) ||
         moves(options.storing_device) || env.checks.run_type_checks;
}

/// A private copy of the transition, or an undefined one unless all its leaves are plain tensors.
TensorDict frame_of(const TensorDict& input, const TensorDict& outcome) {
  const TensorDict transition = set(copy(input), step_keys().next, outcome);
  const leaf::Router router;
  const auto is_plain = [&](const Item& item) {
    return item.value.is_tensor() && router.direct(item.value.tensor());
  };
  return std::ranges::all_of(leaves(transition), is_plain) ? clone(contiguous(transition))
                                                           : TensorDict();
}

}  // namespace

Resumption run_on_slots(Env& env, int64_t max_steps, const RolloutOptions& options,
                        Recorder& recorder, const TensorDict& input, const TensorDict& outcome) {
  const StepKeys& keys = step_keys();
  if (is_watched(env, options) || input.dim() != env.batch_size().size() ||
      input.contains(keys.step) || input.contains(keys.next) ||
      (input.dim() > 0 && options.when_done == WhenDone::StopAtLast))
    return {.input = input};
  std::shared_ptr<SlotDynamics> dynamics = input.dim() == 0 ? env.slot_dynamics() : nullptr;
  auto* overwriter = dynamic_cast<Overwriter*>(&env);
  const std::vector<Path> written =
      overwriter != nullptr ? overwriter->overwritten_keys() : std::vector<Path>();
  TensorDict frame = dynamics || !written.empty() ? frame_of(input, outcome) : TensorDict();
  if (!frame.defined()) return {.input = input};

  if (dynamics) {
    SlotLoop loop(std::move(dynamics), std::move(frame), input, options);
    if (loop.bind(*env.specs().plan(), recorder)) return loop.run(max_steps, recorder);
  } else if (overwriter != nullptr) {
    OverwritingLoop loop(env, *overwriter, std::move(frame), input, options);
    if (loop.bind(written, recorder)) return loop.run(max_steps, recorder);
  }
  return {.input = input};
}

}  // namespace tensorgrove
