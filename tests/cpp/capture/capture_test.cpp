#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/GradMode.h>

#include "support.h"
#include "tensorgrove/core/aten.h"

namespace tensorgrove {
namespace {

void seed(uint64_t value) {
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(value);
}

TensorDict observed() { return make_tensordict({{"observation", aten::randn({3, 4})}}, {3}); }

/// A sampling policy that counts its real calls.
struct Actor {
  TensorDict operator()(const TensorDict& td) const {
    ++*calls;
    const Tensor logits = td.tensor("observation").mm(weight).tanh();
    const Tensor action = logits.softmax(-1).multinomial(1).squeeze(-1);
    return set(set(td, "logits", logits), "action", action);
  }

  Tensor weight = aten::randn({4, 2});
  std::shared_ptr<int> calls = std::make_shared<int>();
};

TEST(Captured, TakesABackwardPassAndAnUpdate) {
  const auto trained = [](bool captures, int& calls) {
    seed(0);
    const Tensor weight = aten::randn({4, 2}).requires_grad_();
    const Policy update = [&](const TensorDict& batch) {
      ++calls;
      weight.mutable_grad().reset();
      batch.tensor("observation").mm(weight).tanh().square().mean().backward();
      const c10::NoGradGuard no_gradients;
      weight.sub_(weight.grad(), 0.1);
      return batch;
    };
    const Captured captured(update);
    for (int step = 0; step < 10; ++step) captures ? captured(observed()) : update(observed());
    return weight.detach() + weight.grad();
  };
  int eager_calls = 0;
  int calls = 0;
  EXPECT_TRUE(trained(true, calls).equal(trained(false, eager_calls)));
  EXPECT_EQ(calls, direct_route() ? 5 : eager_calls);
}

TEST(Captured, GivesTheBitsOfTheFunctionAndFollowsItsWeights) {
  const Actor actor;
  const Captured captured(Policy{actor});
  for (uint64_t trial = 0; trial < 12; ++trial) {
    actor.weight.mul_(1.1);
    const TensorDict input = observed();
    seed(trial);
    const TensorDict expected = actor(clone(input));
    const Tensor next = aten::rand({1});
    seed(trial);
    EXPECT_TRUE(captured(input).is(input));
    EXPECT_TRUE(aten::rand({1}).equal(next));
    for (const char* key : {"logits", "action"}) EXPECT_TRUE(input[key].equal(expected[key]));
  }
  // One call to warm up, one to record, and two to check.
  EXPECT_EQ(*actor.calls, 12 + (direct_route() ? 4 : 12));
  EXPECT_EQ(captured.why_not_captured().empty(), direct_route());
}

TEST(Captured, KeepsARecordingForEachBranch) {
  const Tensor total = aten::zeros({});
  const Captured captured([&](c10::ArrayRef<Value> given) {
    const Tensor& x = given[0].tensor();
    total.add_(1);
    return std::vector<Value>{x.sum().gt(0).is_nonzero() ? x.exp() : x.neg()};
  });
  for (int trial = 0; trial < 40; ++trial) {
    const Tensor x = aten::randn({3});
    EXPECT_TRUE(captured({x})[0].tensor().equal(x.sum().item<float>() > 0 ? x.exp() : x.neg()));
  }
  EXPECT_EQ(total.item<float>(), 40);
}

TEST(Captured, ThrowsForAFunctionThatCounts) {
  const bool previous = set_direct_route(true);
  int count = 0;
  const Captured captured(Policy{[&](const TensorDict& td) {
    return set(td, "action", td.tensor("observation").mul(++count));
  }});
  captured(observed());
  captured(observed());
  EXPECT_TRUE(fails(ErrorKind::Runtime, "output \"action\"", [&] { captured(observed()); }));
  set_direct_route(previous);
}

TEST(Captured, APolicyInARolloutGivesTheSameTrajectory) {
  const Actor actor;
  const auto play = [&](bool captures) {
    const auto base = make_ref<NativeEnv>(
        "CartPole-v1", NativeOptions{.num_envs = 40, .categorical_action_encoding = true});
    TransformedEnv env(base, {transforms::step_counter(), transforms::reward_sum()});
    env.set_seed(1);
    seed(1);
    const bool previous = set_capture(captures);
    TensorDict data =
        rollout(env, 70, {.policy = actor, .capture_policy = true, .when_done = WhenDone::Reset});
    set_capture(previous);
    EXPECT_EQ(env.replayed_steps, captures && direct_route() ? 67 : 0);
    return data;
  };
  const TensorDict expected = play(false);
  for (const Item& item : leaves(play(true)))
    EXPECT_TRUE(item.value.tensor().equal(expected.tensor(item.path))) << item.path;
}

}  // namespace
}  // namespace tensorgrove
