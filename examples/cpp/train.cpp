// Trains a network to balance CartPole by a policy gradient, with no Python.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>
#include <c10/core/GradMode.h>

#include <iostream>

#include "tensorgrove/capture/captured.h"
#include "tensorgrove/collectors/collector.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/returns/estimates.h"
#include "tensorgrove/sims/native_env.h"

namespace {

using namespace tensorgrove;

constexpr int64_t kEnvs = 16;
constexpr int64_t kSteps = 500;
constexpr int64_t kMostBatches = 400;
constexpr double kDiscount = 0.99;
constexpr double kStepSize = 0.15;
constexpr double kGoal = 475;

struct Network {
  /// The log-probability of each action.
  Tensor operator()(const Tensor& observation) const {
    return observation.matmul(hidden).tanh().matmul(output).log_softmax(-1);
  }

  Tensor hidden = at::randn({4, 16}).requires_grad_();
  Tensor output = at::randn({16, 2}).mul(0.01).requires_grad_();
};

/// Makes the actions more likely that were followed by more reward than usual.
void improve(const Network& network, const TensorDict& batch) {
  const Tensor advantage = batch["return"].sub(batch["return"].mean());
  const Tensor log_prob = network(batch["observation"]).gather(-1, batch["action"].unsqueeze(-1));
  log_prob.mul(advantage).mean().backward();
  const c10::NoGradGuard no_gradients;
  for (const Tensor& weight : {network.hidden, network.output}) {
    weight.add_(weight.grad().div(weight.grad().norm()), kStepSize);
    weight.mutable_grad().reset();
  }
}

}  // namespace

int main() try {
  at::Generator(at::detail::getDefaultCPUGenerator()).set_current_seed(0);
  NativeEnv env("CartPole-v1", {.num_envs = kEnvs, .categorical_action_encoding = true});
  env.set_seed(0);
  const Network network;
  const Policy policy = [&](const TensorDict& input) {
    return set(input, "action", network(input["observation"]).exp().multinomial(1).squeeze(-1));
  };
  const auto add_returns = [](const TensorDict& batch) {
    const TensorDict next = batch.child("next");
    return set(batch, "return", returns::reward2go(next["reward"], next["done"], kDiscount));
  };
  Collector collector(env, {.policy = policy,
                            .capture_policy = true,
                            .frames_per_batch = kEnvs * kSteps,
                            .total_frames = kEnvs * kSteps * kMostBatches,
                            .reset_at_each_iter = true,
                            .postproc = add_returns});
  const Captured update(Policy([&](const TensorDict& batch) {
    improve(network, batch);
    return batch;
  }));

  for (TensorDict batch = collector.next(); batch.defined(); batch = collector.next()) {
    // Each step earns one, so this is the mean return of each environment's first episode.
    const Tensor ids = batch[{"collector", "traj_ids"}];
    const double score = ids.eq(ids.narrow(1, 0, 1)).sum().item<double>() / kEnvs;
    std::cout << collector.progress.frames << " frames: mean return " << score << '\n';
    if (score >= kGoal) {
      std::cout << "solved\n";
      return 0;
    }
    update(batch);
  }
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
