#include "tensorgrove/env/fast_loop.h"

#include <algorithm>

#include "tensorgrove/env/done.h"
#include "tensorgrove/env/dynamics.h"
#include "tensorgrove/leaf/direct.h"
#include "tensorgrove/nn/key_routing.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

using Stage = Resumption::Stage;

bool find_all(const StepBuffer& buffer, c10::ArrayRef<Path> keys, std::vector<const Slot*>& slots) {
  for (const Path& key : keys) slots.push_back(buffer.find(key));
  return std::ranges::count(slots, nullptr) == 0;
}

/// Calls a policy on a buffer of inputs. The policy never sees the buffer's tensors. It gets copies
/// of what the environment gave and, as in the container loop, the very tensors that it returned
/// itself or that the rollout started with.
class BoundPolicy {
 public:
  /// `first` is the container that `input` was copied from.
  bool bind(const PolicyRouting& routing, const StepBuffer& input, const StepBuffer& outcome,
            const TensorDict& first) {
    routing_ = &routing;
    if (!find_all(input, routing.in_keys, reads_) || !find_all(input, routing.out_keys, writes_))
      return false;
    for (const Slot& slot : input.slots()) {
      const auto result = std::ranges::find(writes_.rbegin(), writes_.rend(), &slot);
      const bool is_result = result != writes_.rend();
      if (outcome.find(slot.key) != nullptr ||
          (is_result && std::ranges::count(reads_, &slot) == 0))
        continue;
      kept_.push_back({.slot = &slot, .value = first.at(slot.key)});
      if (is_result) kept_.back().result = writes_.rend() - result - 1;
    }
    for (const Slot* slot : reads_) {
      const auto kept = std::ranges::find(kept_, slot, &Kept::slot);
      kept_reads_.push_back(kept != kept_.end() ? &kept->value : nullptr);
      // What the policy writes to an entry must show in those that share its memory.
      const auto is_alias = [&](const Slot& other) {
        return other.key != slot->key && first.contains(other.key) &&
               first.tensor(other.key).is_alias_of(first.tensor(slot->key));
      };
      if (std::ranges::any_of(outcome.slots(), is_alias)) return false;
    }
    return true;
  }

  /// Writes the policy's results into the buffer. If they do not fit, returns the input with them.
  TensorDict run(const StepBuffer& input) {
    c10::SmallVector<Value, 4> given;
    for (size_t at = 0; at < reads_.size(); ++at) {
      given.push_back(kept_reads_[at] != nullptr ? *kept_reads_[at] : Value(reads_[at]->copy()));
    }
    const std::vector<Value> results = routing_->function(given);
    const auto fits = [&](const Value& value, const Slot* slot) {
      return slot->fits(router_, value);
    };
    const auto stays = [&](const Kept& kept) { return kept.result || fits(kept.value, kept.slot); };
    if (!std::ranges::equal(given, reads_, fits) || !std::ranges::equal(results, writes_, fits) ||
        !std::ranges::all_of(kept_, stays)) {
      TensorDict data = with_kept(input.data());
      for (size_t at = 0; at < given.size(); ++at) set(data, routing_->in_keys[at], given[at]);
      nn::write_outputs(data, routing_->out_keys, results);
      return data;
    }
    // What a policy changes in place is recorded, as in the container loop.
    for (size_t at = 0; at < given.size(); ++at) reads_[at]->fill(given[at].tensor());
    for (Kept& kept : kept_) {
      if (kept.result) {
        kept.value = results[*kept.result];
      } else {
        kept.slot->fill(kept.value.tensor());
      }
    }
    for (size_t at = 0; at < results.size(); ++at) writes_[at]->fill(results[at].tensor());
    return {};
  }

  /// A copy of the buffer's container, with the kept tensors in place of their slots.
  TensorDict with_kept(const TensorDict& input) const {
    TensorDict data = copy(input);
    for (const Kept& kept : kept_) set(data, kept.slot->key, kept.value);
    return data;
  }

  /// Whether a reset has left all kept tensors in `input`.
  bool is_kept_in(const TensorDict& input) const {
    return std::ranges::all_of(
        kept_, [&](const Kept& kept) { return input.get(kept.slot->key).is(kept.value); });
  }

 private:
  /// An entry that goes from step to step untouched by the environment. The policy may own it.
  struct Kept {
    const Slot* slot;
    Value value;
    /// Its position among the policy's results, if it is one.
    std::optional<size_t> result;
  };

  leaf::Router router_;
  const PolicyRouting* routing_ = nullptr;
  std::vector<const Slot*> reads_, writes_;
  std::vector<Kept> kept_;
  /// For each of `reads_`, its kept value, or null.
  std::vector<const Value*> kept_reads_;
};

bool is_observed(const RolloutOptions& options, bool is_captured) {
  const auto moves = [](const std::optional<at::Device>& device) {
    return device && !device->is_cpu();
  };
  return options.callback || options.next_action ||
         (options.policy && !options.routing && !is_captured) || moves(options.policy_device) ||
         moves(options.storing_device);
}

class BufferedLoop final : public FastLoop {
 public:
  /// `chosen` is `input`, with the entries that a captured policy puts under "next".
  BufferedLoop(Env& env, const RolloutOptions& options, BufferedCall* captured,
               std::unique_ptr<Dynamics> dynamics, StepBuffer input, StepBuffer chosen)
      : env_(env),
        options_(options),
        captured_(captured),
        dynamics_(std::move(dynamics)),
        input_(std::move(input)),
        chosen_(std::move(chosen)) {}

  /// Returns false if the buffers lack an entry that the loop needs.
  bool bind(const TensorDict& first) {
    const auto plan = env_.specs().plan();
    const StepBuffer& outcome = dynamics_->outcome();
    for (const Slot& slot : outcome.slots()) {
      if (std::ranges::count(plan->dropped, slot.key) > 0) continue;
      const Slot* target = input_.find(slot.key);
      if (target == nullptr || !target->has_form(slot.tensor)) return false;
      carried_.push_back({.to = target->data, .from = slot.data, .size = slot.size});
    }
    for (const DoneGroup& group : plan->groups) {
      if (group.outermost && !find_all(outcome, group.prefix / step_keys().done, endings_))
        return false;
    }
    // The dynamics reset whole rows, so each row must have one flag that ends it.
    const c10::DimVector& batch = env_.batch_size();
    row_count_ = c10::multiply_integers(batch);
    resets_directly_ = dynamics_->traits().can_reset && endings_.size() == 1 &&
                       endings_[0]->key.size() == 1 && endings_[0]->size == row_count_;
    if (resets_directly_ && !batch.empty()) rows_ = leaf::allocate(batch, at::kBool);
    transition_ = set(copy(input_.data()), step_keys().next, outcome.data());
    return bind_policy(first);
  }

  bool resume(const TensorDict& input, const BufferedCall* captured) override {
    // Reading the specs applies any change of the transforms.
    env_.specs();
    return std::exchange(has_paused_, false) && captured == captured_ &&
           !is_observed(options_, captured != nullptr) && dynamics_->is_current() &&
           input_.store(input) && bind_policy(input);
  }

  Resumption run(int64_t steps, Sink& sink, bool pauses) override {
    bool is_bound = false;
    for (int64_t recorded = 0; recorded < steps; ++recorded) {
      // A sink that has seen no step yet may take the second offer.
      if (!is_bound && recorded < 2) is_bound = sink.bind(transition_);
      check_interrupt();
      if (TensorDict input = choose_action(); input.defined())
        return {std::move(input), Stage::BeforeStep, recorded};
      const TensorDict other = dynamics_->step(chosen_.data());
      const bool is_done = std::ranges::any_of(endings_, [](const Slot* flag) {
        return std::any_of(flag->data, flag->data + flag->size, std::to_integer<bool>);
      });
      if (other.defined() || (recorded + 1 == steps && !pauses) ||
          (is_done && options_.when_done != WhenDone::Reset)) {
        return {set(policy_.with_kept(input_.data()), step_keys().next,
                    other.defined() ? other : dynamics_->outcome().data()),
                Stage::BeforeRecord, recorded};
      }
      is_bound ? sink.record_bound() : sink.record(transition_);
      for (const Carried& entry : carried_) entry.copy(0, entry.size);
      if (!is_done) continue;
      if (TensorDict input = reset(); input.defined())
        return {std::move(input), Stage::BeforeAction, recorded + 1};
    }
    has_paused_ = true;
    // A copy, since the next run overwrites the buffer.
    return {policy_.with_kept(input_.copy()), Stage::BeforeAction, steps};
  }

 private:
  /// An entry that goes from the outcome to the next input.
  struct Carried {
    std::byte* to;
    const std::byte* from;
    size_t size;

    void copy(size_t offset, size_t count) const { std::copy_n(from + offset, count, to + offset); }
  };

  bool bind_policy(const TensorDict& first) {
    if (captured_ != nullptr) return true;
    policy_ = {};
    if (options_.policy)
      return options_.routing &&
             policy_.bind(*options_.routing, input_, dynamics_->outcome(), first);
    draw_actions_ = dynamics_->sampler(input_);
    return static_cast<bool>(draw_actions_);
  }

  // These two fill the buffer of inputs, or else return the input as a container.
  TensorDict choose_action() {
    if (draw_actions_) {
      draw_actions_();
      return {};
    }
    if (captured_ != nullptr) {
      const bool may_have_changed =
          captured_->yield() || std::exchange(has_reset_, false) || dynamics_->has_run_user_code();
      const bool is_current = !may_have_changed || dynamics_->is_current();
      return is_current && captured_->replay() ? TensorDict() : call_captured();
    }
    TensorDict input = policy_.run(input_);
    return input.defined() || dynamics_->is_current() ? input : policy_.with_kept(input_.data());
  }

  TensorDict call_captured() {
    TensorDict result = captured_->call({input_.copy()});
    if (!captured_->refusal().empty() || !dynamics_->is_current() || !chosen_.store(result))
      return result;
    captured_->bind({input_.data()}, chosen_);
    return {};
  }

  TensorDict reset() {
    has_reset_ = true;
    const TensorDict fresh = resets_directly_ ? reset_directly() : TensorDict();
    if (resets_directly_ && !fresh.defined()) return {};
    TensorDict input = policy_.with_kept(input_.data());
    if (fresh.defined()) {
      write_reset_masks(*env_.specs().plan(), input);
      input = env_.after_reset(input, fresh);
    } else {
      input = env_.maybe_reset(input);
    }
    return policy_.is_kept_in(input) && input_.store(input) ? TensorDict() : input;
  }

  TensorDict reset_directly() {
    const std::byte* picks = endings_[0]->data;
    if (rows_.defined())
      picks = static_cast<std::byte*>(std::memcpy(leaf::mutable_bytes(rows_), picks, row_count_));
    TensorDict fresh = dynamics_->reset(rows_);
    for (size_t row = 0; row < row_count_ && !fresh.defined(); ++row) {
      if (rows_.defined() && picks[row] == std::byte{0}) continue;
      for (const Carried& entry : carried_)
        entry.copy(row * (entry.size / row_count_), entry.size / row_count_);
    }
    return fresh;
  }

  Env& env_;
  const RolloutOptions& options_;
  BufferedCall* captured_;
  std::unique_ptr<Dynamics> dynamics_;
  StepBuffer input_, chosen_;
  TensorDict transition_;
  BoundPolicy policy_;
  std::function<void()> draw_actions_;
  std::vector<Carried> carried_;
  /// The flags that end an episode.
  std::vector<const Slot*> endings_;
  bool resets_directly_ = false;
  /// Whether there was a reset since the last action.
  bool has_reset_ = false;
  bool has_paused_ = false;
  size_t row_count_ = 1;
  /// The rows to reset. Undefined for a single environment.
  Tensor rows_;
};

}  // namespace

std::unique_ptr<FastLoop> FastLoop::make(Env& env, const RolloutOptions& options,
                                         BufferedCall* captured, const FirstStep& first) {
  const StepKeys& keys = step_keys();
  const TensorDict& input = first.next_input;
  if (is_observed(options, captured != nullptr) || input.dim() != env.batch_size().size() ||
      input.contains(keys.step) || input.contains(keys.next))
    return nullptr;
  std::unique_ptr<Dynamics> dynamics = env.dynamics();
  std::optional<StepBuffer> inputs = dynamics ? StepBuffer::like(input) : std::nullopt;
  std::optional<StepBuffer> outputs = inputs ? StepBuffer::like(first.outcome) : std::nullopt;
  if (!inputs || !outputs || !dynamics->bind(*std::move(outputs))) return nullptr;
  StepBuffer chosen = *inputs;
  if (captured != nullptr) {
    // Entries that share memory would no longer do so in the buffer, and the write would miss one.
    if (captured->writes_inputs()) return nullptr;
    captured->unbind();
    if (first.preset.defined()) {
      const std::optional<StepBuffer> preset = StepBuffer::like(first.preset);
      if (!preset) return nullptr;
      chosen = inputs->with(keys.next, *preset);
    }
  }
  auto loop = std::make_unique<BufferedLoop>(env, options, captured, std::move(dynamics),
                                             *std::move(inputs), std::move(chosen));
  return loop->bind(input) ? std::move(loop) : nullptr;
}

}  // namespace tensorgrove
