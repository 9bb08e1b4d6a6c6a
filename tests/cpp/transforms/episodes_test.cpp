// The transforms that depend on earlier steps.

#include "clocks.h"

namespace tensorgrove::transforms {
namespace {

Ref<Env> clock_of(int64_t length) { return Ref<Env>::adopt(new Clocks({length})); }

/// A policy that earns `time + 1` at each step.
TensorDict push(const TensorDict& input) { return set(input, "action", input["time"] + 1); }

TensorDict play(const Ref<Env>& base, const TransformPtr& transform, int64_t steps) {
  TransformedEnv env(base, {transform});
  return rollout(env, steps, {.policy = push, .when_done = WhenDone::Reset});
}

/// Of its three actions, only the one that equals the time is allowed.
class Turnstile final : public Env {
 public:
  Turnstile() {
    specs().set(Role::Observation, composite({{"action_mask", binary({3}, {.dtype = at::kBool})}}));
    specs().set(Role::Action, categorical(3));
  }

 private:
  TensorDict observe() const {
    return make_tensordict({{"action_mask", counting({3}) == time_ % 3}}, {});
  }
  TensorDict on_reset(const TensorDict& /*input*/, const ResetOptions& /*options*/) override {
    time_ = 0;
    return observe();
  }
  TensorDict on_step(const TensorDict& /*input*/) override {
    ++time_;
    return set(observe(), "terminated", at::zeros({1}, at::kBool));
  }
  void on_seed(uint64_t /*seed*/) override {}

  int64_t time_ = 0;
};

/// Episodes of two steps. Episode `n` starts at time `10 * n`, within the last step of the one
/// before.
class SelfResetting final : public Env {
 public:
  SelfResetting() {
    specs().set(Role::Observation, composite({{"time", unbounded({1})}}));
    specs().set(Role::Action, unbounded({1}));
  }

  int resets = 0;

 private:
  TensorDict observe() const { return make_tensordict({{"time", at::ones({1}) * time_}}, {}); }
  TensorDict on_reset(const TensorDict& /*input*/, const ResetOptions& /*options*/) override {
    ++resets;
    time_ = 0;
    return observe();
  }
  TensorDict on_step(const TensorDict& /*input*/) override {
    const bool ends = time_ % 10 == 1;
    time_ += ends ? 9 : 1;
    return set(observe(), "terminated", at::zeros({1}, at::kBool).fill_(ends));
  }
  void on_seed(uint64_t /*seed*/) override {}

  int64_t time_ = 0;
};

TEST(StepCounter, CountsAndTruncates) {
  const TensorDict data = play(clock_of(9), step_counter({.max_steps = 2}), 5);
  EXPECT_EQ(values_of(data, "step_count"), (Sizes{0, 1, 0, 1, 0}));
  EXPECT_EQ(values_of(data, {"next", "truncated"}), (Sizes{0, 1, 0, 1, 0}));
  EXPECT_EQ(values_of(data, {"next", "done"}), (Sizes{0, 1, 0, 1, 0}));
  EXPECT_EQ(values_of(data, {"next", "terminated"}), Sizes(5, 0));
  EXPECT_TRUE(fails(ErrorKind::Value, "max_steps", [] { step_counter({.max_steps = 0}); }));
}

TEST(InitTracker, FlagsFirstSteps) {
  const TensorDict data = play(clock_of(3), init_tracker(), 5);
  EXPECT_EQ(values_of(data, "is_init"), (Sizes{1, 0, 0, 1, 0}));
  EXPECT_EQ(values_of(data, {"next", "is_init"}), Sizes(5, 0));
}

TEST(RewardSum, RestartsWithEachEpisode) {
  const TensorDict data = play(clock_of(3), reward_sum(), 5);
  EXPECT_EQ(values_of(data, "episode_reward"), (Sizes{0, 1, 3, 0, 1}));
  EXPECT_EQ(values_of(data, {"next", "episode_reward"}), (Sizes{1, 3, 6, 1, 3}));
}

TEST(EndOfLifeTransform, FlagsLostLivesAndEnds) {
  const Sizes lives{3, 3, 2, 2, 2};
  size_t calls = 0;
  const auto count = [&] { return positions({lives[std::min(calls++, lives.size() - 1)]}); };
  const TensorDict data = play(clock_of(4), end_of_life_transform({.count_lives = count}), 4);
  EXPECT_EQ(values_of(data, {"next", "end-of-life"}), (Sizes{0, 1, 0, 1}));
  EXPECT_TRUE(fails(ErrorKind::Value, "count_lives", [] { end_of_life_transform({}); }));
}

TEST(CatFrames, PadsTheStartOfEachEpisode) {
  const TransformKeys keys{.in = {"time"}, .out = {"frames"}};
  EXPECT_EQ(values_of(play(clock_of(3), cat_frames(keys, {.count = 2, .dim = -1}), 4), "frames"),
            (Sizes{0, 0, 0, 1, 1, 2, 0, 0}));
  const TransformPtr padded = cat_frames(keys, {.count = 2, .dim = -1, .padding = -1});
  EXPECT_EQ(values_of(play(clock_of(3), padded, 4), "frames"), (Sizes{-1, 0, 0, 1, 1, 2, -1, 0}));
}

TEST(TensorDictPrimer, CarriesWhatThePolicyWritesUntilAReset) {
  const auto five = [](const Path&) -> Value { return at::ones({}) * 5; };
  TransformedEnv env(
      clock_of(2),
      {tensordict_primer(
          {.specs = composite({{"memory", unbounded({1})}}), .value_of = five, .expands = true})});
  const Policy policy = [](const TensorDict& input) {
    return set(push(input), {"next", "memory"}, input["memory"] * 2);
  };
  const TensorDict data = rollout(env, 3, {.policy = policy, .when_done = WhenDone::Reset});
  EXPECT_EQ(values_of(data, "memory"), (Sizes{5, 10, 5}));
  EXPECT_TRUE(fails(ErrorKind::Value, "specs", [] { tensordict_primer({}); }));
}

TEST(ActionMask, RandomActionsObeyTheMask) {
  TransformedEnv env(make_ref<Turnstile>(), {action_mask()});
  EXPECT_EQ(values_of(rollout(env, 8), "action"), (Sizes{0, 1, 2, 0, 1, 2, 0, 1}));
}

TEST(FrameSkipTransform, RepeatsTheActionUntilTheEpisodeEnds) {
  const TensorDict data = play(clock_of(5), frame_skip_transform(3), 2);
  EXPECT_EQ(values_of(data, {"next", "time"}), (Sizes{3, 5}));
  EXPECT_EQ(values_of(data, {"next", "reward"}), (Sizes{1 + 1 + 1, 4 + 4}));
}

TEST(NoopResetEnv, StepsBeforeEachEpisode) {
  EXPECT_EQ(values_of(play(clock_of(4), noop_reset_env(2, false), 4), "time"), (Sizes{2, 3, 2, 3}));
  EXPECT_TRUE(fails(ErrorKind::Runtime, "Ask for fewer",
                    [] { play(clock_of(2), noop_reset_env(3, false), 1); }));
}

TEST(AutoResetTransform, MovesTheFirstObservationToTheReset) {
  const auto base = make_ref<SelfResetting>();
  const TensorDict data = play(base, auto_reset_transform({.fill_float = -1}), 5);
  EXPECT_EQ(values_of(data, "time"), (Sizes{0, 1, 10, 11, 20}));
  EXPECT_EQ(values_of(data, {"next", "time"}), (Sizes{1, -1, 11, -1, 21}));
  EXPECT_EQ(base->resets, 1);
  EXPECT_TRUE((play(base, auto_reset_transform(), 2)[{"next", "time"}][1].isnan().item<bool>()));
}

const TransformKeys kX{.in = {"x"}};

TensorDict rows(c10::ArrayRef<double> values) {
  return make_tensordict({{"x", at::tensor(values)}}, {std::ssize(values)});
}

testing::AssertionResult is_close(const Tensor& tensor, const Numbers& expected) {
  return tensor.allclose(at::tensor(expected))
             ? testing::AssertionSuccess()
             : testing::AssertionFailure() << testing::PrintToString(numbers_in(tensor));
}

TEST(VecNorm, PoolsTheBatchAndDecaysWithEachStep) {
  const auto norm = vec_norm(kX, {.decay = 0.5});
  EXPECT_TRUE(is_close(norm->call({}, rows({1, 5}))["x"], {-1, 1}));
  // 1 and 5 weigh a half each, and each 6 weighs one: the mean is 5 and the variance 10 / 3.
  const TensorDict second = norm->call({}, rows({6, 6}));
  EXPECT_TRUE(is_close(second["x"], Numbers(2, 1 / std::sqrt(10.0 / 3))));
  EXPECT_TRUE(is_close(norm->moments("x").loc, {5}));
  EXPECT_TRUE(is_close(norm->denormalise(second)["x"], {6, 6}));
}

TEST(VecNorm, AFrozenOneReadsSharedStatistics) {
  const TensorDict statistics = make_node({});
  vec_norm(kX, {.statistics = statistics})->call({}, rows({1, 5}));
  const auto frozen = vec_norm(kX, {.is_frozen = true, .statistics = statistics});
  EXPECT_TRUE(is_close(frozen->call({}, rows({7, 11}))["x"], {2, 4}));
  EXPECT_TRUE(is_close(frozen->moments("x").loc, {3}));
}

TEST(VecNormV2, KeepsStatisticsForEachRowUnlessPooled) {
  const auto by_row = vec_norm_v2(kX, {.decay = 1});
  const auto pooled = vec_norm_v2(kX, {.decay = 1, .reduce_batch_dims = true});
  for (const auto& norm : {by_row, pooled}) {
    norm->call({}, rows({0, 10}));
    norm->call({}, rows({2, 16}));
  }
  EXPECT_TRUE(is_close(by_row->moments("x").loc, {1, 13}));
  EXPECT_TRUE(is_close(by_row->moments("x").scale, {1, 3}));
  EXPECT_TRUE(is_close(pooled->moments("x").loc, {7}));
  EXPECT_TRUE(is_close(pooled->moments("x").scale, {std::sqrt(41)}));
}

TEST(VecNormV2, StatisticsInTheDataRestartWithEachEpisode) {
  const TransformKeys keys{.in = {"time"}, .out = {"scaled"}};
  const TensorDict data = play(clock_of(2), vec_norm_v2(keys, {.decay = 1, .stateful = false}), 4);
  EXPECT_EQ(numbers_in(data[{"next", "_vecnorm_loc", "time"}]), (Numbers{0.5, 1, 0.5, 1}));
  EXPECT_TRUE(fails(ErrorKind::Runtime, "stateful",
                    [] { vec_norm_v2(kX, {.stateful = false, .reduce_batch_dims = true}); }));
}

}  // namespace
}  // namespace tensorgrove::transforms
