// Trains a small network to balance CartPole by the cross-entropy method, with no Python.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/ones.h>

#include <iostream>

#include "tensorgrove/env/rollout.h"
#include "tensorgrove/ops/create.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/ops/pointwise.h"
#include "tensorgrove/ops/rebatch.h"
#include "tensorgrove/ops/reduce.h"
#include "tensorgrove/sims/native_env.h"

namespace {

using namespace tensorgrove;

constexpr int64_t kPopulation = 256;
constexpr int64_t kElite = 16;
constexpr int64_t kMaxSteps = 500;
constexpr int kMaxGenerations = 50;
constexpr double kLeastSpread = 0.05;
constexpr double kGoal = 475;

/// The return of one episode in each environment, which has a network of its own in `weights`.
Tensor play(Env& env, const TensorDict& weights) {
  const Policy policy = [&](const TensorDict& input) {
    const Tensor seen = input["observation"].unsqueeze(1);
    const Tensor scores = seen.bmm(weights["hidden"]).tanh().bmm(weights["output"]);
    return set(input, "action", scores.squeeze(1).argmax(-1));
  };
  const TensorDict data = rollout(env, kMaxSteps, {.policy = policy, .when_done = WhenDone::Reset});
  const Tensor is_first_episode = data[{"next", "done"}].cumsum(1).eq(0);
  // Each step earns one, and so does the last.
  return is_first_episode.flatten(1).sum(1).add(1).to(at::kFloat);
}

}  // namespace

int main() try {
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(0);
  NativeEnv env("CartPole-v1", {.num_envs = kPopulation, .categorical_action_encoding = true});
  env.set_seed(0);

  // Each weight has a normal distribution, which moves towards the networks that do best.
  TensorDict spread =
      make_tensordict({{"hidden", at::ones({4, 8})}, {"output", at::ones({8, 2})}}, {});
  TensorDict centre = zeros_like(spread);
  for (int generation = 1; generation <= kMaxGenerations; ++generation) {
    const TensorDict noise = randn_like(new_zeros(centre, {kPopulation}));
    const TensorDict population = (noise * spread) + centre;
    const Tensor best = std::get<1>(play(env, population).topk(kElite));
    const TensorDict elite = population[best];
    centre = mean(elite, 0);
    spread = tensorgrove::std(elite, 0) + kLeastSpread;

    const auto score = play(env, expand(centre, {kPopulation})).mean().item<double>();
    std::cout << "generation " << generation << ": mean return " << score << '\n';
    if (score >= kGoal) {
      std::cout << "solved\n";
      return 0;
    }
  }
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
