#include "tensorgrove/transforms/episodes.h"

#include "tensorgrove/core/aten.h"
#include "tensorgrove/env/rows.h"
#include "tensorgrove/leaf/devices.h"
#include "tensorgrove/leaf/kernels.h"
#include "tensorgrove/leaf/masks.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/specs/box.h"
#include "tensorgrove/specs/discrete.h"
#include "tensorgrove/transforms/dtypes.h"
#include "tensorgrove/transforms/mapping.h"
#include "tensorgrove/transforms/timeline.h"

namespace tensorgrove::transforms {
namespace {

/// Calls `action` with the prefix of each outermost group of flags, and the spec of one of them.
void for_each_level(const char* name, const StepPlan& plan,
                    c10::function_ref<void(const Path&, const Spec&)> action) {
  if (plan.groups.empty())
    fail(ErrorKind::Key, name, " needs done flags, and the environment has none");
  for (const DoneGroup& group : plan.groups) {
    if (group.outermost) action(group.prefix, *group.flags.front().spec);
  }
}

/// The same for the parent. With no environment, the only group is at the root of `data`.
void for_each_level(const char* name, const Context& context, const TensorDict& data,
                    c10::function_ref<void(const Path&, const Spec&)> action) {
  if (context.parent != nullptr)
    return for_each_level(name, *context.parent->specs().plan(), action);
  c10::DimVector sizes = pinned(data.batch_size());
  sizes.push_back(1);
  const Tensor first = first_tensor(data);
  const auto device = first.defined() ? first.device() : data->header.device;
  action(Path(), *categorical(2, sizes, {.dtype = at::kBool, .device = device}));
}

/// The same for stored data, where `action` gets the number of each step within its episode.
void for_each_count(const char* name, const Context& context, const TensorDict& data,
                    c10::function_ref<void(const Path&, const Tensor&)> action) {
  data.child(step_keys().next, name);
  for_each_level(name, context, data, [&](const Path& prefix, const Spec&) {
    action(prefix, Timeline(name, data, prefix / step_keys().done).steps_before().unsqueeze(-1));
  });
}

/// `zeros`, but the entry `key` of `input` in the rows that its reset mask leaves out. Only for a
/// transform that is used alone, since an environment keeps those rows itself.
Tensor restarted(const TensorDict& input, const Path& key, const Tensor& zeros) {
  const Key& mask = step_keys().reset;
  if (!input.contains(mask) || !input.contains(key)) return zeros;
  const Tensor rows = row_mask(mask, input.tensor(mask), input.batch_size());
  const Tensor old = input.tensor(key);
  return leaf::upload(zeros, old.device())
      .where(unsqueezed_as(leaf::upload(rows, old.device()), zeros), old);
}

/// Zeros in the shape that a value of `spec` has in `data`.
Tensor zeros_for(const Context& context, const TensorDict& data, const Spec& spec,
                 at::ScalarType dtype) {
  c10::DimVector sizes = context.lead_of(data);
  sizes.append(spec.shape());
  return leaf::zeros(leaf::Router(), sizes, dtype, spec.device());
}

Ref<Spec> flag_like(const Spec& spec) {
  return categorical(2, spec.shape(), {.dtype = at::kBool, .device = spec.device()});
}

/// Sets the flag at `key` wherever `flags` is set.
void set_flag(const TensorDict& data, const Path& key, const Tensor& flags) {
  const Tensor old = data.get(key).tensor();
  set(data, key,
      old.defined() ? leaf::either(leaf::Router(), old, unsqueezed_as(flags, old)) : flags);
}

/// A transform whose `forward` handles a whole rollout, "next" included.
class Episodic : public PureTransform {
 public:
  TensorDict replay(const Context& context, TensorDict rollout) override {
    return forward(context, std::move(rollout));
  }
};

class StepCounter final : public Episodic {
 public:
  explicit StepCounter(StepCounterOptions options) : options_(std::move(options)) {
    if (options_.max_steps.value_or(1) < 1)
      fail(ErrorKind::Value, kName, ": max_steps must be at least 1, got ", *options_.max_steps);
  }

  TensorDict reset(const Context& context, const TensorDict& input, TensorDict fresh) override {
    for_each_level(kName, context, fresh, [&](const Path& prefix, const Spec& flag) {
      const Path key = prefix / options_.count_key;
      const Tensor zeros = zeros_for(context, fresh, flag, at::kLong);
      set(fresh, key, context.parent != nullptr ? zeros : restarted(input, key, zeros));
      if (options_.max_steps)
        set_flag(fresh, prefix / options_.truncated_key,
                 zeros_for(context, fresh, flag, at::kBool));
    });
    return fresh;
  }

  TensorDict step(const Context& context, const TensorDict& input, TensorDict next) override {
    for_each_level(kName, context, next, [&](const Path& prefix, const Spec&) {
      record(context, next, prefix, input.tensor(prefix / options_.count_key, kName).add(1));
    });
    return next;
  }

  TensorDict forward(const Context& context, TensorDict data) override {
    for_each_count(kName, context, data, [&](const Path& prefix, const Tensor& count) {
      set(data, prefix / options_.count_key, count);
      if (options_.max_steps) set_flag(data, prefix / options_.truncated_key, count.lt(0));
      record(context, data.child(step_keys().next, kName), prefix, count.add(1));
    });
    return data;
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    for_each_level(kName, *specs.copy().plan(), [&](const Path& prefix, const Spec& flag) {
      const Ref<Spec> count =
          bounded(aten::scalar_tensor(0, at::kLong), aten::scalar_tensor(INT64_MAX, at::kLong),
                  flag.shape(), {.dtype = at::kLong, .device = flag.device()});
      put_spec(specs, Role::Observation, prefix / options_.count_key, count);
      put_spec(specs, Role::State, prefix / options_.count_key, count);
      if (options_.max_steps)
        put_spec(specs, Role::Done, prefix / options_.truncated_key, flag_like(flag));
    });
  }

 private:
  static constexpr const char* kName = "StepCounter";

  void record(const Context& context, const TensorDict& next, const Path& prefix,
              const Tensor& count) const {
    set(next, prefix / options_.count_key, count);
    if (!options_.max_steps) return;
    const Tensor is_over = count.ge(*options_.max_steps);
    set_flag(next, prefix / options_.truncated_key, is_over);
    if (options_.updates_done) {
      const Path done = prefix / step_keys().done;
      // A "done" that starts here must not hide the terminations.
      if (const Path ended = prefix / step_keys().terminated;
          !next.contains(done) && next.contains(ended))
        set(next, done, next.tensor(ended, kName));
      set_flag(next, done, next.tensor(prefix / options_.truncated_key));
    }
    if (context.parent == nullptr) return;
    // Truncating a group also truncates the groups nested in it, such as its agents.
    const auto plan = context.parent->specs().plan();
    for (const DoneGroup& group : plan->groups) {
      if (group.outermost || !is_under(group.prefix, prefix)) continue;
      for (const Key& key : {options_.truncated_key, step_keys().done}) {
        if (next.contains(group.prefix / key) && (key != step_keys().done || options_.updates_done))
          set_flag(next, group.prefix / key, next.tensor(prefix / key));
      }
    }
  }

  StepCounterOptions options_;
};

class InitTracker final : public Episodic {
 public:
  explicit InitTracker(Key key) : key_(std::move(key)) {}

  TensorDict call(const Context& context, TensorDict data) override {
    for_each_level(kName, context, data, [&](const Path& prefix, const Spec& flag) {
      if (!data.contains(prefix / key_))
        set(data, prefix / key_, zeros_for(context, data, flag, at::kBool));
    });
    return data;
  }

  TensorDict reset(const Context& context, const TensorDict& /*input*/, TensorDict fresh) override {
    for_each_level(kName, context, fresh, [&](const Path& prefix, const Spec& flag) {
      set(fresh, prefix / key_, zeros_for(context, fresh, flag, at::kBool).fill_(true));
    });
    return fresh;
  }

  TensorDict forward(const Context& context, TensorDict data) override {
    for_each_count(kName, context, data, [&](const Path& prefix, const Tensor& count) {
      set(set(data, prefix / key_, count.eq(0)), Path(step_keys().next) / prefix / key_,
          count.lt(0));
    });
    return data;
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    for_each_level(kName, *specs.copy().plan(), [&](const Path& prefix, const Spec& flag) {
      put_spec(specs, Role::Observation, prefix / key_, flag_like(flag));
    });
  }

 private:
  static constexpr const char* kName = "InitTracker";

  Key key_;
};

class RewardSum final : public Episodic {
 public:
  RewardSum(TransformKeys keys, bool as_reward) : keys_(std::move(keys)), as_reward_(as_reward) {
    if (!keys_.in.empty()) keys_ = with_out_keys(keys_.in);
  }

  TensorDict reset(const Context& context, const TensorDict& input, TensorDict fresh) override {
    const TransformKeys& keys = keys_at(context);
    for (size_t at = 0; at < keys.in.size(); ++at) {
      if (const Path& key = keys.out[at]; context.parent == nullptr && input.contains(key)) {
        const Tensor sum = input.tensor(key, kName);
        set(fresh, key, restarted(input, key, sum.new_zeros(sum.sizes())));
        continue;
      }
      const Ref<Spec> reward = reward_spec(context.required_parent(kName).specs(), keys.in[at]);
      set(fresh, keys.out[at],
          zeros_for(context, fresh, *reward, sum_dtype(reward->dtype().value_or(at::kFloat))));
    }
    return fresh;
  }

  TensorDict step(const Context& context, const TensorDict& input, TensorDict next) override {
    const TransformKeys& keys = keys_at(context);
    for (size_t at = 0; at < keys.in.size(); ++at) {
      const Tensor reward = read_tensor(kName, context, next, keys.in[at]);
      const Tensor sum = input.get(keys.out[at]).tensor();
      if (reward.defined())
        set(next, keys.out[at],
            sum.defined() ? leaf::combine(leaf::Router(), leaf::Kernel::Add, sum, summable(reward))
                          : summable(reward).clone());
    }
    return next;
  }

  TensorDict forward(const Context& context, TensorDict data) override {
    const Path next = step_keys().next;
    const TransformKeys& keys = keys_at(context);
    for (size_t at = 0; at < keys.in.size(); ++at) {
      const bool is_under_next = !data.contains(keys.in[at]) && data.contains(next / keys.in[at]);
      const Tensor rewards =
          summable(data.tensor(is_under_next ? next / keys.in[at] : keys.in[at], kName));
      const Timeline timeline(kName, data, flag_for(data, keys.in[at]));
      const std::vector<Tensor> starts =
          unsqueezed_as(timeline.steps_before().eq(0), rewards).unbind(timeline.dim());
      // Summed step by step, to round as the environment does. Differences of a cumsum would not.
      std::vector<Tensor> after = rewards.unbind(timeline.dim());
      std::vector<Tensor> before;
      for (size_t step = 0; step < after.size(); ++step) {
        before.push_back(after[step > 0 ? step - 1 : 0].masked_fill(starts[step], 0));
        after[step] = before.back().add(after[step]);
      }
      const auto joined = [&](at::TensorList steps) {
        return steps.empty() ? rewards.clone() : aten::stack(steps, timeline.dim());
      };
      set(data, keys.out[at], joined(is_under_next ? before : after));
      if (is_under_next) set(data, next / keys.out[at], joined(after));
    }
    return data;
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    const TransformKeys keys =
        keys_.in.empty() ? with_out_keys(specs.copy().plan()->keys_of(Role::Reward)) : keys_;
    for (size_t at = 0; at < keys.in.size(); ++at) {
      const Ref<Spec> sum = mapped_spec(reward_spec(specs, keys.in[at]), Effect::Unknown, summable);
      put_spec(specs, as_reward_ ? Role::Reward : Role::Observation, keys.out[at], sum);
      put_spec(specs, Role::State, keys.out[at], sum);
    }
  }

 private:
  static constexpr const char* kName = "RewardSum";

  static Ref<Spec> reward_spec(const EnvSpecs& specs, const Path& key) {
    Ref<Spec> spec = find_spec(specs, Role::Reward, key);
    if (!spec) fail(ErrorKind::Value, kName, ": the environment has no reward ", key);
    return spec;
  }

  /// The outermost done flag in the containers that enclose `reward`.
  static Path flag_for(const TensorDict& data, const Path& reward) {
    const PathRef prefix =
        reward.parent().slice(reward.size() > 1 && reward.front() == step_keys().next ? 1 : 0);
    size_t length = 0;
    const auto flag = [&] { return Path(prefix.slice(0, length)) / step_keys().done; };
    while (length < prefix.size() && !data.contains(Path(step_keys().next) / flag())) ++length;
    return flag();
  }

  /// `rewards`, paired with the keys of their sums.
  TransformKeys with_out_keys(const std::vector<Path>& rewards) const {
    TransformKeys keys{.in = rewards, .out = keys_.out};
    for (const Path& key : keys_.out.empty() ? rewards : std::vector<Path>())
      keys.out.push_back(Path(key.parent()) / Key("episode_" + key.back().text()));
    return keys.paired(kName);
  }

  const TransformKeys& keys_at(const Context& context) {
    if (!keys_.in.empty()) return keys_;
    const auto plan = context.parent != nullptr ? context.parent->specs().plan() : nullptr;
    const std::vector<Path>& rewards = plan ? plan->keys_of(Role::Reward) : default_rewards_;
    if (rewards != found_.in) found_ = with_out_keys(rewards);
    return found_;
  }

  TransformKeys keys_;
  bool as_reward_;
  std::vector<Path> default_rewards_{step_keys().reward};
  TransformKeys found_;
};

class EndOfLife final : public Episodic {
 public:
  explicit EndOfLife(EndOfLifeOptions options) : options_(std::move(options)) {
    if (!options_.count_lives) fail(ErrorKind::Value, kName, ": count_lives must be given");
  }

  TensorDict reset(const Context& context, const TensorDict& /*input*/, TensorDict fresh) override {
    const Tensor done = fresh.tensor(options_.done_key, kName);
    return set(set(fresh, options_.flag_key, done.new_zeros(done.sizes())), options_.lives_key,
               lives(context, fresh));
  }

  TensorDict step(const Context& context, const TensorDict& input, TensorDict next) override {
    return flagged(input, set(next, options_.lives_key, lives(context, next)));
  }

  Purity purity() const override { return Purity::None; }

  /// The lives cannot be counted afterwards, so the data must have them.
  TensorDict forward(const Context& /*context*/, TensorDict data) override {
    const Tensor flags =
        flagged(data, data.child(step_keys().next, kName)).tensor(options_.flag_key);
    const Timeline timeline(kName, data, options_.done_key);
    const Tensor goes_on = timeline.steps_before().gt(0);
    return set(data, options_.flag_key,
               timeline.shifted(flags, goes_on.to(at::kLong).neg())
                   .logical_and(unsqueezed_as(goes_on, flags)));
  }

  void transform_specs(const Context& /*context*/, EnvSpecs& specs) override {
    const Ref<Spec> flag = flag_like(*specs.full(Role::Done)->specified_at(options_.done_key));
    put_spec(specs, Role::Observation, options_.flag_key, flag);
    put_spec(specs, Role::Observation, options_.lives_key,
             unbounded(specs.batch_size(), {.dtype = at::kLong, .device = flag->device()}));
  }

 private:
  static constexpr const char* kName = "EndOfLifeTransform";

  Tensor lives(const Context& context, const TensorDict& data) const {
    context.required_parent(kName);
    const Tensor counts = options_.count_lives();
    if (!same_shape(counts.sym_sizes(), data.batch_size()))
      fail(ErrorKind::Runtime, kName, ": the lives have shape ", counts.sizes(),
           ", but the batch size is ", ShapeRef(data.batch_size()));
    return leaf::upload(counts.to(at::kLong, /*non_blocking=*/false, /*copy=*/true),
                        data.tensor(options_.done_key, kName).device());
  }

  TensorDict flagged(const TensorDict& input, const TensorDict& next) const {
    const Tensor done = next.tensor(options_.done_key, kName);
    const Tensor has_lost =
        input.tensor(options_.lives_key, kName).gt(next.tensor(options_.lives_key, kName));
    return set(next, options_.flag_key, done.logical_or(unsqueezed_as(has_lost, done)));
  }

  EndOfLifeOptions options_;
};

}  // namespace

TransformPtr step_counter(StepCounterOptions options) {
  return std::make_shared<StepCounter>(std::move(options));
}

TransformPtr init_tracker(Key key) { return std::make_shared<InitTracker>(std::move(key)); }

TransformPtr reward_sum(const TransformKeys& keys, bool as_reward) {
  return std::make_shared<RewardSum>(keys, as_reward);
}

TransformPtr end_of_life_transform(EndOfLifeOptions options) {
  return std::make_shared<EndOfLife>(std::move(options));
}

}  // namespace tensorgrove::transforms
