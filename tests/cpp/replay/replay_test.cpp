#include <unistd.h>

#include <thread>

#include "support.h"
#include "tensorgrove/replay/replay_buffer.h"

namespace tensorgrove {
namespace {

/// Steps that hold their own numbers, in episodes of four.
TensorDict steps(int64_t first, int64_t count) {
  const Tensor ids = at::arange(first, first + count);
  return make_tensordict({{"id", ids},
                          {{"next", "id"}, ids + 1},
                          {{"next", "reward"}, at::ones({count, 1})},
                          {{"next", "done"}, (ids % 4 == 3).unsqueeze(1)}},
                         {count});
}

std::shared_ptr<replay::Sampler> prioritised() {
  return std::make_shared<replay::PrioritizedSampler>(
      replay::PriorityOptions{.alpha = 1, .beta = 1, .eps = 0});
}

TEST(ReplayBuffer, KeepsTheLatestRows) {
  ReplayBuffer buffer(5);
  EXPECT_TRUE(fails(ErrorKind::Runtime, "empty", [&] { buffer.sample(1); }));
  EXPECT_EQ(numbers_in(buffer.extend(steps(0, 4))), (Numbers{0, 1, 2, 3}));
  EXPECT_EQ(buffer.add(steps(4, 1)[0]).item<int64_t>(), 4);
  buffer.extend(steps(5, 2));
  EXPECT_TRUE(
      fails(ErrorKind::Key, "lacks", [&] { buffer.add(exclude(steps(7, 1)[0], Path("id"))); }));
  const Tensor stored = buffer.get({})["id"];
  EXPECT_EQ(numbers_in(stored), (Numbers{5, 6, 2, 3, 4}));
  const TensorDict batch = buffer.sample(20);
  EXPECT_TRUE(batch["id"].equal(stored.take(batch["index"])));
}

TEST(ReplayBuffer, DrawsByPriority) {
  ReplayBuffer buffer(300, prioritised());
  buffer.update_priority(buffer.extend(steps(0, 300)), at::zeros({}));
  buffer.update_priority(positions({17, 299}), positions({1, 3}));
  EXPECT_TRUE(fails(ErrorKind::Value, "negative",
                    [&] { buffer.update_priority(positions({0}), positions({-1})); }));
  const TensorDict batch = buffer.sample(4000);
  const Tensor is_last = batch["id"] == 299;
  EXPECT_TRUE((is_last | (batch["id"] == 17)).all().item<bool>());
  EXPECT_NEAR(is_last.sum().item<double>(), 3000, 150);
  EXPECT_TRUE(
      batch["priority_weight"].allclose((1.0 + (2.0 * is_last.to(at::kFloat))).reciprocal()));
}

TEST(ReplayBuffer, SlicesAndReturnsStayInTheirEpisodes) {
  ReplayBuffer slices(10,
                      std::make_shared<replay::SliceSampler>(replay::SliceOptions{.slice_len = 4}));
  ReplayBuffer returns(10);
  returns.set_multi_step({.n_steps = 3, .gamma = 1});
  for (ReplayBuffer* buffer : {&slices, &returns}) buffer->extend(steps(0, 15));
  EXPECT_EQ(numbers_in(slices.sample(8)["id"]), (Numbers{8, 9, 10, 11, 8, 9, 10, 11}));
  EXPECT_TRUE(fails(ErrorKind::Runtime, "not divisible", [&] { slices.sample(6); }));
  const TensorDict batch = returns.sample(100);
  const Tensor ids = batch["id"];
  const Tensor lengths = (4 - (ids % 4)).minimum(15 - ids).clamp_max(3);
  EXPECT_EQ(numbers_in(batch[{"next", "reward"}]), numbers_in(lengths));
  EXPECT_EQ(numbers_in(batch[{"next", "id"}]), numbers_in(ids + lengths));
}

TEST(ReplayBuffer, ResumesWithTheSameDraws) {
  const auto path = std::filesystem::temp_directory_path() / c10::str("replay-test-", getpid());
  ReplayBuffer buffer(10, prioritised(), {.batch_size = 30});
  buffer.update_priority(buffer.extend(steps(0, 13)), counting({13}));
  buffer.save(path);
  ReplayBuffer resumed(10, prioritised());
  resumed.load(path);
  std::filesystem::remove_all(path);
  for (ReplayBuffer* each : {&buffer, &resumed}) each->extend(steps(13, 2));
  EXPECT_EQ(numbers_in(resumed.sample()["id"]), numbers_in(buffer.sample()["id"]));
}

TEST(ReplayBuffer, ThreadsAddAndSampleTogether) {
  ReplayBuffer buffer(16, prioritised());
  buffer.extend(steps(0, 4));
  const auto work = [&](int64_t first) {
    for (int64_t round = 0; round < 300; ++round) {
      buffer.extend(steps(first + (round * 3), 3));
      const TensorDict batch = buffer.sample(8);
      EXPECT_TRUE((batch["id"] + 1).equal(batch[{"next", "id"}]));
    }
  };
  std::thread other(work, 10'000);
  work(0);
  other.join();
  EXPECT_EQ(buffer.write_count(), 1804);
}

TEST(Tree, NeverFindsALeafOfZero) {
  replay::Tree tree(replay::Tree::Kind::Sum, 1000);
  tree[3] = 1;
  tree[700] = 2;
  tree.update(Sizes{3, 700});
  Numbers masses{0, 0.99, 1, 3, 4};
  Sizes leaves(masses.size());
  tree.find(masses, leaves);
  EXPECT_EQ(leaves, (Sizes{3, 3, 700, 700, 700}));
}

}  // namespace
}  // namespace tensorgrove
