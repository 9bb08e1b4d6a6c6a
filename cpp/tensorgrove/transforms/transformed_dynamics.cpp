// The Dynamics of a TransformedEnv.

#include <algorithm>

#include "tensorgrove/env/buffered_call.h"
#include "tensorgrove/env/dynamics.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/rekey.h"
#include "tensorgrove/transforms/transformed_env.h"

namespace tensorgrove {
namespace {

using Purity = Transform::Purity;

/// Guards the containers in which transforms keep their state.
class StateInspector final : public capture::Inspector {
 public:
  explicit StateInspector(std::vector<TensorDict> states) : states_(std::move(states)) {}

  std::shared_ptr<const capture::Guard> guard(std::string& refusal) override {
    auto guard = std::make_shared<capture::EntriesGuard>();
    for (const TensorDict& state : states_) {
      if (!guard->add(state)) refusal = "a transform's state is not all tensors";
    }
    return guard;
  }

 private:
  std::vector<TensorDict> states_;
};

/// One pass through the stages, from buffers to a buffer. If they are pure it is captured, once it
/// has run so often that a recording is likely to pay.
class Pass {
 public:
  Pass(BufferedCall::Function function, bool is_pure, std::shared_ptr<capture::Inspector> inspector)
      : function_(function),
        is_pure_(is_pure),
        captured_(std::move(function), std::move(inspector)) {}

  /// Fills `target`. A result that does not fit is returned instead, and may share its tensors.
  TensorDict run(c10::ArrayRef<Value> sources, const StepBuffer& target, int64_t& replays) {
    constexpr int64_t kPlainRuns = 8;
    if (has_sources(sources) && captured_.replay()) {
      ++replays;
      return {};
    }
    const bool captures = is_pure_ && ++runs_ > kPlainRuns;
    TensorDict result = captures ? captured_.call(sources) : function_(sources);
    if (!target.store(result)) return result;
    if (!captures) return {};
    if (has_sources(sources)) {
      captured_.bind(sources, target);
    } else {
      captured_.unbind();
      sources_ = sources.vec();
      entries_ = {};
      for (const Value& source : sources) is_pure_ = entries_.add(source.node()) && is_pure_;
    }
    return {};
  }

 private:
  bool has_sources(c10::ArrayRef<Value> sources) const {
    return is_pure_ && std::ranges::equal(sources, sources_, &Value::is) && entries_.holds();
  }

  BufferedCall::Function function_;
  bool is_pure_;
  BufferedCall captured_;
  int64_t runs_ = 0;
  /// The containers that the recordings are bound to.
  std::vector<Value> sources_;
  capture::EntriesGuard entries_;
};

}  // namespace

/// Steps the base on a buffer of its own, and runs the stages on containers over that buffer. So a
/// transform has one implementation for both loops, and a replay of its calls has the same bits.
class TransformedEnv::TransformedDynamics final : public Dynamics {
 public:
  explicit TransformedDynamics(TransformedEnv& env)
      : Dynamics(env), outer_(env), stages_(env.pipeline_), base_(env.base().dynamics()) {
    const auto plan = env.specs().plan();
    for (const Role role : kOutputRoles)
      std::ranges::copy(plan->keys_of(role), std::back_inserter(traits_.outputs));
    for (const Path& key : plan->keys_of(Role::State)) {
      if (std::ranges::count(base_->traits().outputs, key) >
          std::ranges::count(traits_.outputs, key))
        traits_.outputs.push_back(key);
    }
    std::vector<TensorDict> states;
    for (const Stage& stage : *stages_) {
      purity_ = std::min(purity_, stage.transform->purity());
      inverts_ = inverts_ || stage.transform->inverts();
      if (const TensorDict state = stage.transform->state(); state.defined())
        states.push_back(state);
    }
    const auto has_root_flags = [](const StepPlan& own) {
      return own.groups.size() == 1 && own.groups[0].prefix.empty() && !own.groups[0].flags.empty();
    };
    const auto base_plan = env.base().specs().plan();
    traits_.can_reset = purity_ == Purity::StepsAndResets && base_->traits().can_reset &&
                        has_root_flags(*plan) && has_root_flags(*base_plan);
    const auto inspector = std::make_shared<StateInspector>(std::move(states));
    const auto pass = [&](TensorDict (TransformedDynamics::*function)(c10::ArrayRef<Value>)) {
      return std::make_unique<Pass>(std::bind_front(function, this), purity_ != Purity::None,
                                    inspector);
    };
    inverting_ = pass(&TransformedDynamics::invert);
    stepping_ = pass(&TransformedDynamics::step_stages);
    resetting_ = pass(&TransformedDynamics::reset_stages);
  }

  std::function<void()> sampler(const StepBuffer& input) override {
    return outer_.has_base_actions_ ? base_->sampler(input) : Dynamics::sampler(input);
  }
  bool has_run_user_code() const override {
    return purity_ == Purity::None || base_->has_run_user_code();
  }

 private:
  bool on_bind(std::vector<Slot> /*slots*/) override {
    const TensorDict all =
        outer_.base().specs().zeros({Role::Observation, Role::Reward, Role::Done, Role::State});
    auto buffer = StepBuffer::over(select(all, base_->buffer_keys(), IfMissing::Skip));
    if (!buffer || !base_->bind(*std::move(buffer))) return false;
    if (!traits_.can_reset) return true;
    const auto plan = outer_.specs().plan();
    base_start_ = exclude(base_->outcome().data(), outer_.base().specs().plan()->dropped);
    start_ = outcome().without(plan->dropped);
    mask_ = leaf::allocate(plan->groups[0].flags[0].spec->shape(), at::kBool);
    request_ = set(empty(base_start_), step_keys().reset, mask_);
    traits_.can_reset = mask_.numel() == c10::multiply_integers(outer_.batch_size());
    return true;
  }

  TensorDict on_step(const TensorDict& input) override {
    if (purity_ == Purity::None) {
      const auto inputs = outer_.inputs_of(*stages_, input);
      const TensorDict other = base_->step(inputs.front());
      return stored(pass_outcome(inputs, input, other.defined() ? other : base_->outcome().data()));
    }
    if (const TensorDict other = base_->step(inverts_ ? inverted(input) : input); other.defined())
      return stored(step_stages({input, other}));
    return unshared(
        stepping_->run({input, base_->outcome().data()}, outcome(), outer_.replayed_passes));
  }

  TensorDict on_reset(const Tensor& rows) override {
    std::byte* mask = leaf::mutable_bytes(mask_);
    rows.defined() ? std::copy_n(leaf::bytes(rows), mask_.numel(), mask)
                   : std::fill_n(mask, mask_.numel(), std::byte{1});
    if (const TensorDict other = base_->reset(rows); other.defined())
      return clone(reset_stages({request_, other}));
    return unshared(resetting_->run({request_, base_start_}, start_, outer_.replayed_passes));
  }

  /// The base's input, in a buffer if it fits the one that the first step has shown.
  TensorDict inverted(const TensorDict& input) {
    if (!base_input_) base_input_ = StepBuffer::like(invert({input})).value_or(StepBuffer());
    if (!base_input_->data().defined()) return invert({input});
    const TensorDict other = inverting_->run({input}, *base_input_, outer_.replayed_passes);
    return other.defined() ? other : base_input_->data();
  }

  // The three passes. Pure stages may invert the input again, which spares a buffer for each.
  TensorDict invert(c10::ArrayRef<Value> given) {
    return outer_.inputs_of(*stages_, given[0].node()).front();
  }
  TensorDict step_stages(c10::ArrayRef<Value> given) {
    const TensorDict& input = given[0].node();
    return pass_outcome(outer_.inputs_of(*stages_, input), input, given[1].node());
  }
  TensorDict reset_stages(c10::ArrayRef<Value> given) {
    TensorDict fresh = copy(given[1].node());
    for (const Stage& stage : *stages_)
      fresh = stage.transform->reset(outer_.context_of(stage), given[0].node(), std::move(fresh));
    return fresh;
  }

  TensorDict pass_outcome(c10::ArrayRef<TensorDict> inputs, const TensorDict& input,
                          const TensorDict& next) {
    return outer_.pass_outcome(*stages_, input, inputs, 0, stages_->size(),
                               with_preset(input, copy(next)));
  }
  TensorDict stored(const TensorDict& next) const {
    return outcome().store(next) ? TensorDict() : clone(next);
  }
  /// A result that does not fit may share the tensors of either buffer.
  static TensorDict unshared(const TensorDict& other) {
    return other.defined() ? clone(other) : other;
  }

  TransformedEnv& outer_;
  Pipeline stages_;
  std::unique_ptr<Dynamics> base_;
  Purity purity_ = Purity::StepsAndResets;
  bool inverts_ = false;
  std::unique_ptr<Pass> inverting_, stepping_, resetting_;
  std::optional<StepBuffer> base_input_;
  /// For resets: the rows, a container of them, and both outcomes without their rewards.
  Tensor mask_;
  TensorDict request_, base_start_;
  StepBuffer start_;
};

std::unique_ptr<Dynamics> TransformedEnv::make_dynamics() {
  if (pipeline_->empty()) return base_->dynamics();
  return std::make_unique<TransformedDynamics>(*this);
}

}  // namespace tensorgrove
