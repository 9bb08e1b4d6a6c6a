// These need no LibTorch, which is not built for ThreadSanitizer, and so can run under it.

#include <gtest/gtest.h>

#include <numeric>
#include <stdexcept>

#include "tensorgrove/parallel/thread_pool.h"
#include "tensorgrove/sims/classic_control.h"

namespace tensorgrove {
namespace {

TEST(ThreadPool, RunsEachPartOnceJobAfterJob) {
  parallel::ThreadPool pool(4);
  std::vector<int> runs(9);
  for (size_t job = 0; job < 2000; ++job) pool.run(job % 10, [&](size_t part) { ++runs[part]; });
  EXPECT_EQ(runs, (std::vector{1800, 1600, 1400, 1200, 1000, 800, 600, 400, 200}));
}

TEST(ThreadPool, FinishesAJobThatThrowsAndTakesTheNext) {
  parallel::ThreadPool pool(3);
  std::vector<int> runs(8);
  const auto work = [&](size_t part) {
    if (++runs[part] == 1 && part % 2 == 0) throw std::range_error("part");
  };
  EXPECT_THROW(pool.run(runs.size(), work), std::range_error);
  pool.run(runs.size(), work);
  EXPECT_EQ(runs, std::vector(8, 2));
}

/// Every observation of a random rollout, in which each share has `share` environments.
std::vector<float> play(std::string_view name, native::Instructions instructions, size_t threads,
                        size_t share) {
  constexpr size_t kEnvs = 75;
  constexpr size_t kSteps = 60;
  constexpr size_t kRows = kEnvs * kSteps;
  const auto simulator = native::classic_control(name, instructions);
  const native::Simulator::Facts facts = simulator->facts();
  native::Population population{.states = std::vector<double>(kEnvs * facts.state_size),
                                .elapsed = std::vector<int64_t>(kEnvs),
                                .episodes = std::vector<int64_t>(kEnvs),
                                .max_episode_steps = 25,
                                .is_one_hot = false};
  std::vector<float> before(kRows * facts.low.size());
  std::vector<float> after(before.size());
  std::vector<float> rewards(kRows);
  std::vector<int64_t> actions(kRows);
  std::array<std::array<bool, kRows>, 3> flags{};
  std::vector<int64_t> keys(kSteps);
  std::iota(keys.begin(), keys.end(), 0);  // NOLINT(modernize-use-ranges): that is C++23
  simulator->reset(population, {.begin = 0, .end = kEnvs}, before.data());
  parallel::ThreadPool(threads).run((kEnvs + share - 1) / share, [&](size_t part) {
    simulator->play(population, {.begin = part * share, .end = std::min(kEnvs, (part + 1) * share)},
                    keys, 0,
                    {kSteps, after.data(), rewards.data(), flags[0].data(), flags[1].data(),
                     flags[2].data(), before.data(), actions.data()});
  });
  return after;
}

TEST(Native, ResultsDependOnNeitherThreadsNorInstructions) {
  for (const std::string_view name : native::classic_control_names()) {
    const std::vector<float> alone = play(name, native::Instructions::Baseline, 1, 75);
    EXPECT_NE(alone.back(), 0) << name;
    EXPECT_EQ(play(name, native::Instructions::Widest, 4, 7), alone) << name;
  }
}

}  // namespace
}  // namespace tensorgrove
