#include <ATen/ops/stack.h>

#include "clocks.h"

namespace tensorgrove {
namespace {

/// Keeps a copy of each transition, and binds to nothing.
class Copies final : public Sink {
 public:
  void record(const TensorDict& transition) override { steps.push_back(clone(transition)); }

  std::vector<TensorDict> steps;
};

Ref<Env> cart_poles() {
  const auto base =
      make_ref<NativeEnv>("CartPole-v1", NativeOptions{.num_envs = 3, .max_episode_steps = 4});
  base->set_seed(1);
  return make_ref<TransformedEnv>(
      base, std::vector{transforms::step_counter(), transforms::reward_sum()});
}

/// Pushes the cart towards the side that the pole leans to.
RolloutOptions balancing(WhenDone when_done) {
  const auto act = [](const Tensor& observation) {
    const Tensor leans_right = observation.select(-1, 2).gt(0);
    return at::stack({leans_right.logical_not(), leans_right}, -1).to(at::kLong);
  };
  return {
      .policy =
          [=](const TensorDict& td) { return set(td, "action", act(td.tensor("observation"))); },
      .routing = PolicyRouting{.in_keys = {"observation"},
                               .out_keys = {"action"},
                               .function =
                                   [=](c10::ArrayRef<Value> values) {
                                     return std::vector<Value>{act(values[0].tensor())};
                                   }},
      .when_done = when_done};
}

bool same_leaves(const TensorDict& a, const TensorDict& b) {
  return leaves(a).size() == leaves(b).size() &&
         std::ranges::all_of(leaves(a), [&](const Item& item) {
           return item.value.tensor().equal(b.tensor(item.path));
         });
}

TEST(Stepper, RunsInPiecesAsInOneRollout) {
  const Ref<Env> env = cart_poles();
  Stepper stepper(*env, balancing(WhenDone::Reset));
  std::vector<TensorDict> pieces;
  for (const int64_t steps : {4, 1, 6}) {
    Recorder recorder({.max_steps = steps, .is_known = true});
    EXPECT_EQ(stepper.run(steps, recorder), steps);
    pieces.push_back(recorder.finish());
  }
  EXPECT_FALSE(stepper.is_over());
  EXPECT_EQ(env->fast_steps, direct_route() ? 10 : 0);
  EXPECT_TRUE(same_leaves(cat(pieces, 1), rollout(*cart_poles(), 11, balancing(WhenDone::Reset))));
  EXPECT_EQ(values_of(index(pieces[2], {0}), "step_count"), (Sizes{1, 2, 3, 0, 1, 2}));
}

TEST(Stepper, WritesToASinkThatOnlyRecords) {
  const Ref<Env> env = cart_poles();
  Copies sink;
  Stepper stepper(*env, balancing(WhenDone::Reset));
  EXPECT_EQ(stepper.finish(9, sink), 9);
  EXPECT_TRUE(stepper.is_over());
  RolloutOptions plain = balancing(WhenDone::Reset);
  plain.routing.reset();
  EXPECT_TRUE(same_leaves(stack(sink.steps, 1), rollout(*cart_poles(), 9, plain)));
}

TEST(Stepper, IsOverWhenAnEpisodeEndsTheRollout) {
  Clocks env({5, 7});
  Copies sink;
  Stepper stepper(env, {.when_done = WhenDone::StopAtLast});
  EXPECT_EQ(stepper.run(6, sink), 6);
  EXPECT_EQ(stepper.run(6, sink), 1);
  EXPECT_TRUE(stepper.is_over());
  EXPECT_EQ(stepper.run(6, sink), 0);
  EXPECT_EQ(values_of(sink.steps.back(), {"next", "time"}), (Sizes{5, 7}));
}

TEST(Stepper, IsOverAfterAnError) {
  Clocks env({5});
  Copies sink;
  const auto refuse = [](const TensorDict&) -> TensorDict { fail(ErrorKind::Value, "no action"); };
  Stepper stepper(env, {.policy = refuse});
  EXPECT_TRUE(fails(ErrorKind::Value, "no action", [&] { stepper.run(2, sink); }));
  EXPECT_TRUE(stepper.is_over());
}

TEST(Stepper, LeavesATransformThatKeepsTensorsOnContainers) {
  struct Keeping final : Transform {
    TensorDict call(const Context& /*context*/, TensorDict data) override {
      seen.push_back(data.tensor("step_count"));
      return data;
    }
    std::vector<Tensor> seen;
  };
  const auto keeping = std::make_shared<Keeping>();
  TransformedEnv env(cart_poles(), {keeping});
  rollout(env, 4);
  EXPECT_TRUE(at::stack(keeping->seen).select(1, 0).flatten().equal(at::arange(5, at::kLong)));
}

TEST(Dynamics, RefusesABufferOfAnotherFormAndGoesOutOfDate) {
  NativeEnv env("CartPole-v1", {.num_envs = 2});
  if (!direct_route()) {
    EXPECT_EQ(env.dynamics(), nullptr);
    return;
  }
  const auto binds = [&](const TensorDict& data) {
    const std::optional<StepBuffer> buffer = StepBuffer::over(data);
    return buffer && env.dynamics()->bind(*buffer);
  };
  const TensorDict outcome = env.fake_tensordict().child("next");
  EXPECT_TRUE(binds(outcome));
  EXPECT_FALSE(binds(set(copy(outcome), "observation", at::zeros({2, 3}))));
  EXPECT_FALSE(binds(set(copy(outcome), "more", at::zeros({2}))));
  EXPECT_FALSE(binds(exclude(outcome, Path("reward"))));

  const auto dynamics = env.dynamics();
  EXPECT_TRUE(dynamics->is_current());
  env.close();
  EXPECT_FALSE(dynamics->is_current());
}

}  // namespace
}  // namespace tensorgrove
