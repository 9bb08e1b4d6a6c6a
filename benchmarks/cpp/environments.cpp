// Native CartPoles with no Python. The argument is their number, and an item is one step of one.

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>

#include "tensorgrove/env/rollout.h"
#include "tensorgrove/sims/native_env.h"
#include "tensorgrove/transforms/episodes.h"
#include "tensorgrove/transforms/transformed_env.h"

namespace {

using namespace tensorgrove;

constexpr int64_t kSteps = 200;

Ref<NativeEnv> cart_poles(const benchmark::State& state) {
  at::set_num_threads(1);
  return make_ref<NativeEnv>("CartPole-v1",
                             NativeOptions{.num_envs = state.range(), .num_threads = 1});
}

void roll_out(benchmark::State& state, Env& env) {
  env.set_seed(0);
  for ([[maybe_unused]] const auto lap : state)
    benchmark::DoNotOptimize(rollout(env, kSteps, {.when_done = WhenDone::Reset}));
  state.SetItemsProcessed(state.iterations() * kSteps * state.range());
}

void random_rollout(benchmark::State& state) { roll_out(state, *cart_poles(state)); }

void transformed_rollout(benchmark::State& state) {
  TransformedEnv env(cart_poles(state), {transforms::reward_sum()});
  roll_out(state, env);
}

void step_loop(benchmark::State& state) {
  const Ref<NativeEnv> env = cart_poles(state);
  env->set_seed(0);
  TensorDict input = env->reset();
  for ([[maybe_unused]] const auto lap : state)
    input = env->step_and_maybe_reset(env->rand_action(input)).second;
  state.SetItemsProcessed(state.iterations() * state.range());
}

BENCHMARK(random_rollout)->Arg(1)->Arg(1024);
BENCHMARK(transformed_rollout)->Arg(1)->Arg(1024);
BENCHMARK(step_loop)->Arg(1)->Arg(1024);

}  // namespace
