#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/ones_like.h>

#include <cmath>

#include "clocks.h"

namespace tensorgrove {
namespace {

Ref<Env> clocks(std::initializer_list<int64_t> lengths) { return make_ref<Clocks>(lengths); }

constexpr WhenDone kReset = WhenDone::Reset;

TEST(SerialEnv, ResetsOnlyWhatIsDone) {
  SerialEnv env({clocks({2, 3}), clocks({9, 1})});
  const TensorDict data = rollout(env, 4, {.when_done = kReset});
  EXPECT_EQ(batch_of(data), (Sizes{2, 2, 4}));
  EXPECT_EQ(values_of(data, "time"), (Sizes{0, 1, 0, 1, 0, 1, 2, 0, 0, 1, 2, 3, 0, 0, 0, 0}));
}

TEST(SerialEnv, ChainsSeedsAndRefusesUnlikeMembers) {
  const auto second = make_ref<Clocks>(std::initializer_list<int64_t>{2});
  SerialEnv({clocks({2}), second}).set_seed(0);
  EXPECT_EQ(second->seed, 795726461);
  EXPECT_TRUE(fails(ErrorKind::Runtime, "one batch size",
                    [] { SerialEnv({clocks({2}), clocks({2, 2})}); }));
}

TEST(SerialEnv, OfUnlikeSpecsGivesLazyStacks) {
  SerialEnv env({make_ref<NativeEnv>("CartPole-v1"), make_ref<NativeEnv>("Pendulum-v1")});
  env.set_seed(0);
  check_env_specs(env);
  // CartPole's time limit is 500 steps.
  const TensorDict data = rollout(env, 500, {.when_done = kReset});
  EXPECT_EQ(index(data, {1}).tensor("observation").sizes(), c10::IntArrayRef({500, 3}));
  EXPECT_TRUE(index(data, {0}).tensor({"next", "done"}).any().is_nonzero());
}

std::vector<TransformPtr> usual_transforms() {
  return {transforms::step_counter(), transforms::init_tracker(), transforms::reward_sum(),
          transforms::cat_frames({.in = {"time"}}, {.count = 3, .dim = -1}),
          transforms::observation_norm({.in = {"time"}, .out = {"scaled"}}, 1, 2)};
}

TensorDict push(const TensorDict& input) {
  return set(input, "action", at::ones_like(input.tensor("done"), at::kFloat));
}

TEST(Transforms, ActTheSameInsideABatchOutsideItAndAfterwards) {
  const RolloutOptions options{.policy = push, .when_done = kReset};
  SerialEnv inside({make_ref<TransformedEnv>(clocks({2}), usual_transforms()),
                    make_ref<TransformedEnv>(clocks({5}), usual_transforms())});
  const auto batch = make_ref<SerialEnv>(std::vector{clocks({2}), clocks({5})});
  TransformedEnv outside(batch, usual_transforms());
  check_env_specs(outside);
  const TensorDict expected = rollout(inside, 7, options);
  EXPECT_EQ(values_of(index(expected, {0}), {"next", "episode_reward"}),
            (Sizes{1, 2, 1, 2, 1, 2, 1}));
  EXPECT_TRUE(all(compare(rollout(outside, 7, options), expected, Comparison::Equal)));
  TensorDict stored = rollout(*batch, 7, options);
  for (const TransformPtr& transform : usual_transforms()) stored = transform->replay({}, stored);
  EXPECT_TRUE(all(compare(stored, expected, Comparison::Equal)));
}

TEST(Transforms, FrameSkipStopsEachRowAtItsEnd) {
  TransformedEnv env(make_ref<SerialEnv>(std::vector{clocks({4}), clocks({9})}),
                     {transforms::frame_skip_transform(3)});
  EXPECT_EQ(values_of(rollout(env, 2, {.policy = push}), {"next", "reward"}), (Sizes{3, 1, 3, 3}));
}

TEST(NativeEnv, PlaysInOneLoopWhatItPlaysStepByStep) {
  const auto play = [](const std::function<void(const TensorDict&)>& callback) {
    NativeEnv env("CartPole-v1", {.num_envs = 301, .num_threads = 3});
    env.set_seed(1);
    at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(2);
    return rollout(env, 70, {.callback = callback, .when_done = kReset});
  };
  EXPECT_TRUE(all(compare(play({}), play([](const TensorDict&) {}), Comparison::Equal)));
}

TEST(Lanes, SineAndCosineAreAsAccurateAsTheySay) {
  native::Random random(0, 0);
  for (const double limit : {1.0, 10.0, 1e6}) {
    for (int trial = 0; trial < 2000; ++trial) {
      const double angle = random.uniform(-limit, limit);
      const auto [sine, cosine] = native::sincos(angle);
      ASSERT_NEAR(sine[3], std::sin(angle), 1e-13) << angle;
      ASSERT_NEAR(cosine[0], std::cos(angle), 1e-13) << angle;
    }
  }
}

}  // namespace
}  // namespace tensorgrove
