#include "tensorgrove/sims/native_env.h"

#include <ATen/ops/tensor.h>

#include <cstring>
#include <random>

#include "tensorgrove/env/done.h"
#include "tensorgrove/env/dynamics.h"
#include "tensorgrove/env/in_use.h"
#include "tensorgrove/leaf/numbers.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/sims/classic_control.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/specs/draw.h"
#include "tensorgrove/specs/narrowing.h"

namespace tensorgrove {
namespace {

/// The fewest steps worth giving to a thread: waking one takes about as long.
constexpr size_t kLeastShare = 8192;
/// Ctrl-C is noticed after this many steps.
constexpr size_t kLongestStretch = size_t{1} << 23;
constexpr int64_t kMostThreads = 1024;

const Key& observation_key() {
  static const Key key = "observation";
  return key;
}

template <class T>
T* memory_of(const Tensor& tensor) {
  return reinterpret_cast<T*>(leaf::written_storage_bytes(tensor)) + tensor.storage_offset();
}

Tensor cleared(const Tensor& tensor) {
  std::memset(leaf::mutable_bytes(tensor), 0, tensor.nbytes());
  return tensor;
}

native::Records records_in(const TensorDict& next, size_t stride) {
  const StepKeys& keys = step_keys();
  return {.stride = stride,
          .next_observation = memory_of<float>(next.tensor(observation_key())),
          .reward = memory_of<float>(next.tensor(keys.reward)),
          .done = memory_of<bool>(next.tensor(keys.done)),
          .terminated = memory_of<bool>(next.tensor(keys.terminated)),
          .truncated = memory_of<bool>(next.tensor(keys.truncated))};
}

/// The elements of `tensor` as numbers of type T, from any dtype and device.
template <class T>
std::vector<T> values_of(const char* what, const Tensor& tensor, c10::IntArrayRef shape) {
  if (tensor.is_nested() || tensor.sizes() != shape || tensor.is_complex()) {
    fail(ErrorKind::Runtime, "NativeEnv: the ", what, " must be real numbers of shape ", shape,
         ", got ", dtype_name(tensor.scalar_type()), " of shape ",
         tensor.is_nested() ? "that varies" : c10::str(tensor.sizes()));
  }
  return leaf::read_all<T>(computable(tensor));
}

void check_positive(const char* name, std::optional<int64_t> value, int64_t most = INT64_MAX) {
  if (value && (*value < 1 || *value > most))
    fail(ErrorKind::Value, "NativeEnv: ", name, " must be at least 1",
         most < INT64_MAX ? c10::str(" and at most ", most) : "", ", got ", *value);
}

}  // namespace

NativeEnv::NativeEnv(std::string_view name, const NativeOptions& options) { open(name, options); }

NativeEnv::NativeEnv(std::unique_ptr<native::Simulator> simulator, const NativeOptions& options) {
  open(std::move(simulator), options);
}

void NativeEnv::open(std::string_view name, const NativeOptions& options) {
  auto simulator = native::classic_control(name);
  if (!simulator) {
    fail(ErrorKind::Value, "NativeEnv: there is no task \"", name, "\". There are ",
         c10::Join(", ", native::classic_control_names()), ".");
  }
  open(std::move(simulator), options);
}

void NativeEnv::open(std::unique_ptr<native::Simulator> simulator, const NativeOptions& options) {
  if (simulator_ || !simulator) fail(ErrorKind::Type, "NativeEnv: needs exactly one simulator");
  check_positive("num_envs", options.num_envs, INT32_MAX);
  check_positive("num_threads", options.num_threads, kMostThreads);
  check_positive("max_episode_steps", options.max_episode_steps);
  facts_ = simulator->facts();
  batch_ = options.num_envs ? c10::DimVector{*options.num_envs} : c10::DimVector();
  const auto size = static_cast<size_t>(options.num_envs.value_or(1));
  population_ = {.states = std::vector<double>(size * facts_.state_size),
                 .elapsed = std::vector<int64_t>(size),
                 .episodes = std::vector<int64_t>(size),
                 .max_episode_steps = options.max_episode_steps.value_or(facts_.max_episode_steps),
                 .is_one_hot = !options.categorical_action_encoding};
  if (facts_.choices == 0) {
    const Tensor limits = at::tensor(facts_.action_limits);
    action_spec_ = bounded(limits.neg(), limits, shape_with(limits.sizes()), {.dtype = at::kFloat});
  } else if (population_.is_one_hot) {
    action_spec_ = one_hot(facts_.choices, shape_with({facts_.choices}), {.dtype = at::kLong});
  } else {
    action_spec_ = categorical(facts_.choices, batch_);
  }
  action_shape_ = action_spec_->shape();
  action_parameters_ = action_spec_->parameters();

  const StepKeys& keys = step_keys();
  EnvSpecs own(batch_, options.device);
  const Ref<Spec> observation =
      bounded(at::tensor(facts_.low), at::tensor(facts_.high), shape_with({std::ssize(facts_.low)}),
              {.dtype = at::kFloat});
  const auto flag = [&] { return categorical(2, shape_with({1}), {.dtype = at::kBool}); };
  own.set(Role::Observation, composite(SpecItem{observation_key(), observation}, batch_));
  own.set(Role::Action, action_spec_);
  own.set(Role::Reward, unbounded(shape_with({1}), {.dtype = at::kFloat}));
  own.set(Role::Done,
          composite({{keys.done, flag()}, {keys.terminated, flag()}, {keys.truncated, flag()}},
                    batch_));
  specs().assign(own);
  plan_ = specs().plan();
  pool_.emplace(options.num_threads);
  simulator_ = std::move(simulator);
  std::random_device entropy;
  NativeEnv::on_seed((uint64_t{entropy()} << 32U) | entropy());
}

void NativeEnv::require_open() const {
  if (!simulator_)
    fail(ErrorKind::Runtime, "the environment has no simulator: its __init__ has not run");
  if (is_closed) fail(ErrorKind::Runtime, "the environment is closed");
}

bool NativeEnv::has_own_specs() {
  const auto plan = specs().plan();
  const auto is_same_item = [](const SpecItem& a, const SpecItem& b) {
    return a.spec == b.spec && a.path == b.path;
  };
  const auto is_same_role = [&](Role role) {
    return std::ranges::equal(plan->leaves_of(role), plan_->leaves_of(role), is_same_item);
  };
  const auto is_same = [](const Value& a, const Value& b) { return a.is(b); };
  return simulator_ && specs().device().value_or(at::kCPU).is_cpu() &&
         std::ranges::all_of(kRoles, is_same_role) && !plan->actions->overrides(SpecMethod::Rand) &&
         !action_spec_->overrides(SpecMethod::Rand) &&
         std::ranges::equal(action_spec_->parameters()->entries().values(),
                            action_parameters_->entries().values(), is_same);
}

c10::DimVector NativeEnv::shape_with(c10::IntArrayRef features) const {
  c10::DimVector sizes = batch_;
  sizes.append(features.begin(), features.end());
  return sizes;
}

Tensor NativeEnv::as_mask(const Tensor& rows) const {
  if (!rows.defined()) return rows;
  if (rows.sizes() != c10::IntArrayRef(batch_))
    fail(ErrorKind::Runtime, "NativeEnv: a mask of shape ", rows.sizes(),
         " does not fit the batch size ", c10::IntArrayRef(batch_));
  // A copy, since other threads may run while it is read.
  return leaf::clone(leaf::Router(), rows.cpu().contiguous());
}

void NativeEnv::spread(size_t steps, const Tensor& mask,
                       c10::function_ref<void(native::Range)> work) {
  constexpr size_t kSharesPerThread = 4;
  const bool* picks = mask.defined() ? mask.const_data_ptr<bool>() : nullptr;
  const size_t total = count() * steps;
  if (total < kLeastShare) return work({.begin = 0, .end = count(), .mask = picks});
  // Whole cache lines of flags, so that threads do not write to the same ones.
  const size_t unit = steps > 1 ? 16 : 64;
  const size_t units = (count() + unit - 1) / unit;
  const size_t shares = std::min({units, total / kLeastShare, pool_->size() * kSharesPerThread});
  without_host([&] {
    pool_->run(shares, [&](size_t share) {
      work({.begin = units * share / shares * unit,
            .end = std::min(count(), units * (share + 1) / shares * unit),
            .mask = picks});
    });
  });
}

void NativeEnv::reset_into(const Tensor& mask, float* observation) {
  const InUse in_use(is_in_use_);
  spread(1, mask, [&](native::Range range) { simulator_->reset(population_, range, observation); });
}

TensorDict NativeEnv::on_reset(const TensorDict& input, const ResetOptions& /*options*/) {
  is_closed = false;
  require_open();
  const Tensor mask = as_mask(reset_rows(*specs().plan(), input, batch_.size()));
  const Tensor observation = leaf::allocate(shape_with({std::ssize(facts_.low)}), at::kFloat);
  reset_into(mask, memory_of<float>(mask.defined() ? cleared(observation) : observation));
  const StepKeys& keys = step_keys();
  Entries entries;
  entries.append(observation_key(), observation);
  for (const Key& key : {keys.done, keys.terminated, keys.truncated})
    entries.append(key, cleared(leaf::allocate(shape_with({1}), at::kBool)));
  return make_node({.batch = to_shape(batch_)}, std::move(entries));
}

std::vector<double> NativeEnv::read_actions(const TensorDict& input, const Tensor& mask) const {
  const Tensor given = input.tensor(step_keys().action, "step");
  // The index of a discrete action often comes with a trailing dimension of size one.
  const bool has_unit = facts_.choices > 0 && !population_.is_one_hot && !given.is_nested() &&
                        given.sizes() == c10::IntArrayRef(shape_with({1}));
  if (facts_.choices > 0 && population_.is_one_hot && !given.is_nested() &&
      !given.is_floating_point() && given.sizes() == c10::IntArrayRef(batch_)) {
    fail(ErrorKind::Runtime, "NativeEnv: the action must have shape ",
         c10::IntArrayRef(action_shape_), ", got ", given.sizes(),
         ". It is one-hot: to give integers, pass categorical_action_encoding=True.");
  }
  std::vector<double> actions =
      values_of<double>("action", given, has_unit ? given.sizes() : action_shape_);
  const bool* picks = mask.defined() ? mask.const_data_ptr<bool>() : nullptr;
  const int64_t choices = facts_.choices;
  for (size_t env = 0, end = choices > 0 ? count() : 0; env < end; ++env) {
    double& action = actions[env];
    const bool is_stepped = picks == nullptr || picks[env];
    if (population_.is_one_hot) {
      // Without branches, which random actions would defeat.
      const double* scores = &actions[env * choices];
      int64_t best = 0;
      bool has_nan = false;
      for (int64_t at = 0; at < choices; ++at) {
        best += (at - best) * static_cast<int64_t>(scores[at] > scores[best]);
        has_nan |= std::isnan(scores[at]);
      }
      if (is_stepped && has_nan)
        fail(ErrorKind::Runtime, "step: the action of environment ", env, " holds NaN");
      action = static_cast<double>(best);
    } else if ((!(action >= 0 && action < static_cast<double>(choices)) ||
                action != static_cast<double>(static_cast<int64_t>(action))) &&
               is_stepped) {
      fail(ErrorKind::Runtime, "step: the action of environment ", env, " is ", action,
           ", which is none of 0 to ", choices - 1);
    }
  }
  return actions;
}

void NativeEnv::step_into(const TensorDict& input, const Tensor& mask,
                          const native::Records& records) {
  const std::vector<double> actions = read_actions(input, mask);
  const InUse in_use(is_in_use_);
  spread(1, mask, [&](native::Range range) {
    simulator_->step(population_, range, actions.data(), records);
  });
}

TensorDict NativeEnv::on_step(const TensorDict& input) {
  require_open();
  const StepKeys& keys = step_keys();
  const Tensor mask = as_mask(stepped_rows(input));
  const auto blank = [&](int64_t width, at::ScalarType dtype) {
    const Tensor tensor = leaf::allocate(shape_with({width}), dtype);
    return mask.defined() ? cleared(tensor) : Tensor(tensor);
  };
  Entries entries;
  entries.append(observation_key(), blank(std::ssize(facts_.low), at::kFloat));
  entries.append(keys.reward, blank(1, at::kFloat));
  for (const Key& key : {keys.done, keys.terminated, keys.truncated})
    entries.append(key, blank(1, at::kBool));
  TensorDict next = make_node({.batch = to_shape(batch_)}, std::move(entries));
  step_into(input, mask, records_in(next, 1));
  return next;
}

void NativeEnv::on_seed(uint64_t seed) {
  is_closed = false;
  require_open();
  const InUse in_use(is_in_use_);
  population_.seed = seed;
  std::ranges::fill(population_.episodes, 0);
  // So that a step with no reset before it has a state to start from.
  std::vector<float> unseen(count() * facts_.low.size());
  simulator_->reset(population_, {.begin = 0, .end = count()}, unseen.data());
}

void NativeEnv::draw_into(std::byte* action) {
  // One draw from torch's generator for the whole batch, so that `play` can do the same.
  int64_t key = 0;
  draw::integers(INT64_MAX, {&key, 1});
  simulator_->draw(population_, {.begin = 0, .end = count()}, key, action);
}

TensorDict NativeEnv::on_rand_action(const TensorDict& input) {
  if (!has_own_specs() ||
      (input.defined() && concrete(input.batch_size()) != c10::IntArrayRef(batch_)))
    return Env::on_rand_action(input);
  const Tensor action = leaf::allocate(action_shape_, action_dtype());
  draw_into(leaf::mutable_bytes(action));
  return set(
      input.defined() ? input : make_node({.batch = to_shape(batch_), .device = specs().device()}),
      step_keys().action, action);
}

void NativeEnv::play(const TensorDict& trajectory) {
  require_open();
  const StepKeys& keys = step_keys();
  const auto steps = static_cast<size_t>(pinned(trajectory.batch_size()).back());
  // Held, since other threads may run meanwhile and take them out of the container.
  const std::vector<Tensor> tensors = tensors_of(trajectory);
  native::Records records = records_in(trajectory.child(keys.next), steps);
  records.observation = memory_of<float>(trajectory.tensor(observation_key()));
  const Tensor action = trajectory.tensor(keys.action);
  records.action = facts_.choices > 0 ? static_cast<void*>(memory_of<int64_t>(action))
                                      : memory_of<float>(action);
  for (const Key& key : {keys.done, keys.terminated, keys.truncated})
    std::fill_n(memory_of<bool>(trajectory.tensor(key)), count() * steps, false);

  const InUse in_use(is_in_use_);
  std::vector<int64_t> action_keys;
  for (size_t first = 0; first < steps; first += action_keys.size()) {
    check_interrupt();
    action_keys.resize(
        std::clamp<size_t>(kLongestStretch / std::max<size_t>(count(), 64), 1, steps - first));
    draw::integers(INT64_MAX, action_keys);
    spread(action_keys.size(), {}, [&](native::Range range) {
      simulator_->play(population_, range, action_keys, first, records);
    });
  }
}

class NativeEnv::NativeDynamics final : public Dynamics {
 public:
  explicit NativeDynamics(NativeEnv& env, const StepKeys& keys = step_keys())
      : Dynamics(env), native_(env) {
    traits_ = {
        .outputs = {observation_key(), keys.reward, keys.done, keys.terminated, keys.truncated},
        .reads_only_actions = true,
        .can_reset = true};
  }

  std::function<void()> sampler(const StepBuffer& input) override {
    const Slot* action = input.find(step_keys().action);
    if (action == nullptr || !action->has_form(native_.action_shape_, native_.action_dtype()))
      return {};
    return [this, memory = action->data] { native_.draw_into(memory); };
  }
  bool has_run_user_code() const override { return false; }
  bool can_play() const override { return true; }
  void play(const TensorDict& trajectory) override { native_.play(trajectory); }

 private:
  bool on_bind(std::vector<Slot> slots) override {
    records_ = records_in(outcome().data(), 1);
    const c10::DimVector column = native_.shape_with({1});
    return slots[0].has_form(native_.shape_with({std::ssize(native_.facts_.low)}), at::kFloat) &&
           slots[1].has_form(column, at::kFloat) &&
           std::ranges::all_of(std::span(slots).subspan(2),
                               [&](const Slot& flag) { return flag.has_form(column, at::kBool); });
  }
  TensorDict on_step(const TensorDict& input) override {
    native_.step_into(input, {}, records_);
    return {};
  }
  TensorDict on_reset(const Tensor& rows) override {
    native_.reset_into(native_.as_mask(rows), records_.next_observation);
    return {};
  }

  NativeEnv& native_;
  native::Records records_;
};

std::unique_ptr<Dynamics> NativeEnv::make_dynamics() {
  return std::make_unique<NativeDynamics>(*this);
}

Tensor NativeEnv::state() { return checkpoint().tensor("state"); }

void NativeEnv::set_state(const Tensor& state) { restore(set(checkpoint(), "state", state)); }

TensorDict NativeEnv::checkpoint() {
  if (!simulator_) require_open();
  const InUse in_use(is_in_use_);
  return make_tensordict(
      {{"state",
        at::tensor(population_.states).view(shape_with({static_cast<int64_t>(facts_.state_size)}))},
       {"elapsed", at::tensor(population_.elapsed).view(batch_)},
       {"episodes", at::tensor(population_.episodes).view(batch_)},
       {"seed", at::tensor(static_cast<int64_t>(population_.seed)).squeeze()}},
      {});
}

void NativeEnv::restore(const TensorDict& checkpoint) {
  if (!simulator_) require_open();
  native::Population restored{
      .states = values_of<double>("state", checkpoint.tensor("state"),
                                  shape_with({static_cast<int64_t>(facts_.state_size)})),
      .elapsed = values_of<int64_t>("elapsed steps", checkpoint.tensor("elapsed"), batch_),
      .episodes = values_of<int64_t>("episode counts", checkpoint.tensor("episodes"), batch_),
      .seed =
          static_cast<uint64_t>(values_of<int64_t>("seed", checkpoint.tensor("seed"), {}).front()),
      .max_episode_steps = population_.max_episode_steps,
      .is_one_hot = population_.is_one_hot};
  const InUse in_use(is_in_use_);
  population_ = std::move(restored);
}

}  // namespace tensorgrove
