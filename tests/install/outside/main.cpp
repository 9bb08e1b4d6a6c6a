#include <tensorgrove/env/rollout.h>
#include <tensorgrove/sims/native_env.h>
#include <tensorgrove/tensorgrove.h>

#include <iostream>

int main() {
  tensorgrove::NativeEnv env("CartPole-v1", {.num_envs = 4});
  const auto data = rollout(env, 50, {.when_done = tensorgrove::WhenDone::Reset});
  std::cout << data.tensor({"next", "reward"}).sum().item<double>() << '\n';
}
