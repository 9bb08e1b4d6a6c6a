#include "clocks.h"
#include "tensorgrove/env/seed.h"

namespace tensorgrove {
namespace {

TEST(Rollout, StopsAtTheFirstDoneAndNamesTime) {
  Clocks env({2, 5});
  const TensorDict data = rollout(env, 1'000'000'000'000);
  EXPECT_EQ(batch_of(data), (Sizes{2, 2}));
  EXPECT_EQ(data->header.names[1], "time");
  EXPECT_EQ(values_of(data, {"next", "done"}), (Sizes{0, 1, 0, 0}));
  EXPECT_TRUE(data.tensor({"next", "reward"}).equal(data.tensor("action")));
}

TEST(Rollout, ResetsOnlyFinishedRowsAndOutlivesAReusedBuffer) {
  Clocks env({2, 3});
  const TensorDict data = rollout(env, 5, {.when_done = WhenDone::Reset});
  EXPECT_EQ(values_of(data, "time"), (Sizes{0, 1, 0, 1, 0, 0, 1, 2, 0, 1}));
  EXPECT_EQ(values_of(data, {"next", "time"}), (Sizes{1, 2, 1, 2, 1, 1, 2, 3, 1, 2}));
}

TEST(Rollout, FinishedRowsRepeatTheirLastStepUntilAllAreDone) {
  Clocks env({2, 4});
  EXPECT_EQ(values_of(rollout(env, 9, {.when_done = WhenDone::StopAtLast}), {"next", "time"}),
            (Sizes{1, 2, 2, 2, 1, 2, 3, 4}));
}

TEST(Rollout, JoinsChunksInOrder) {
  Clocks env({300, 1000});
  EXPECT_TRUE(rollout(env, 5000).tensor("time").squeeze(2).equal(counting({300}).expand({2, 300})));
}

TEST(Rollout, CarriesGradientsFromThePolicy) {
  Clocks env({3});
  const Tensor gain = at::ones({1}).requires_grad_();
  const Policy policy = [&](const TensorDict& td) {
    return set(td, "action", td.tensor("time").mul(gain));
  };
  rollout(env, 9, {.policy = policy}).tensor({"next", "reward"}).sum().backward();
  EXPECT_EQ(gain.grad().item<float>(), 0 + 1 + 2);
}

TEST(Env, ChecksItsSpecsAndItsInput) {
  Clocks env({2, 3});
  check_env_specs(env);
  EXPECT_TRUE(
      fails(ErrorKind::Runtime, "batch size [3]", [&] { env.step(make_node({.batch = {3}})); }));
  env.specs().full(Role::Observation)->set("time", unbounded({2, 1}, {.dtype = at::kDouble}));
  EXPECT_TRUE(fails(ErrorKind::Assertion, R"("time" is float32)", [&] { check_env_specs(env); }));
}

TEST(Seed, ChainsAsNumPyDoes) {
  Clocks env({1});
  EXPECT_EQ(env.set_seed(42), 1445067485U);
  EXPECT_EQ(env.seed, 42U);
  EXPECT_EQ(next_seed(0), 795726461U);
  EXPECT_EQ(next_seed(1), 4087425277U);
}

}  // namespace
}  // namespace tensorgrove
