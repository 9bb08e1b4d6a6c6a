#include "clocks.h"

namespace tensorgrove {
namespace {

const Path kIds{"collector", "traj_ids"};

TEST(Collector, ContinuesAndNumbersEpisodes) {
  Clocks env({2, 5});
  Collector collector(env, {.frames_per_batch = 5, .total_frames = 12});
  EXPECT_EQ(values_of(collector.next(), kIds), (Sizes{0, 0, 2, 1, 1, 1}));
  const TensorDict second = collector.next();
  EXPECT_EQ(values_of(second, kIds), (Sizes{2, 3, 3, 1, 1, 4}));
  EXPECT_EQ(values_of(second, "time"), (Sizes{1, 0, 1, 3, 4, 0}));
  EXPECT_FALSE(collector.next().defined());
  EXPECT_EQ(collector.progress.frames, 12);
}

TEST(Collector, FillsAReplayBufferWithRandomFramesAndThenThePolicys) {
  Clocks env({3});
  ReplayBuffer buffer(10);
  const Policy policy = [](const TensorDict& td) {
    return set(set(td, "action", at::zeros({1, 1})), "note", td.tensor("time") + 1);
  };
  Collector collector(env, {.policy = policy,
                            .frames_per_batch = 2,
                            .init_random_frames = 2,
                            .store = [&](const TensorDict& batch) { buffer.extend(batch[0]); }});
  collector.next();
  collector.next();
  EXPECT_EQ(values_of(buffer.get({Slice()}), "note"), (Sizes{0, 0, 3, 1}));
}

}  // namespace
}  // namespace tensorgrove
