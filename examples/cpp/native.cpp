// An environment of one's own, rolled out with no Python.

#include <iostream>

#include "tensorgrove/env/rollout.h"
#include "tensorgrove/ops/merge.h"
#include "tensorgrove/sims/native_env.h"
#include "tensorgrove/sims/vectorised.h"
#include "tensorgrove/transforms/episodes.h"
#include "tensorgrove/transforms/transformed_env.h"

namespace {

using namespace tensorgrove;
using native::Lanes;

/// A boat on a line, which must come to rest at the origin.
struct Docking {
  static constexpr int64_t kMaxEpisodeSteps = 200;
  static constexpr std::array<float, 1> kActionLimits{1};
  static constexpr std::array<float, 2> kLow{-10, -2};
  static constexpr std::array<float, 2> kHigh{10, 2};
  using State = std::array<Lanes, 2>;

  static std::array<double, 2> start(native::Random& random) { return {random.uniform(-5, 5), 0}; }

  static native::Feedback advance(State& state, const std::array<Lanes, 1>& thrust) {
    auto& [position, speed] = state;
    speed = clamp(speed + (0.1 * clamp(thrust[0], -1, 1)), -2, 2);
    position = clamp(position + (0.1 * speed), -10, 10);
    const native::LaneFlags has_docked = (abs(position) < 0.1) & (abs(speed) < 0.1);
    return {.reward = where(has_docked, 1, 0), .terminated = has_docked};
  }

  static State observe(const State& state) { return state; }
};

TensorDict steer(const TensorDict& input) {
  const Tensor seen = input["observation"];
  return set(input, "action", seen.narrow(-1, 0, 1).add(seen.narrow(-1, 1, 1), 2).neg());
}

}  // namespace

int main() try {
  const auto boats = make_ref<NativeEnv>(std::make_unique<native::Vectorised<Docking>>(),
                                         NativeOptions{.num_envs = 1000, .num_threads = 2});
  TransformedEnv env(boats, {transforms::reward_sum()});
  env.set_seed(0);
  const TensorDict data = rollout(
      env, 200, {.policy = steer, .capture_policy = true, .when_done = WhenDone::StopAtLast});
  const Tensor returns = data[{"next", "episode_reward"}].select(1, -1);
  std::cout << returns.sum().item<int64_t>() << " of 1000 boats docked\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
