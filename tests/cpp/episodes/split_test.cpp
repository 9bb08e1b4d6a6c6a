#include "tensorgrove/episodes/split.h"

#include "support.h"
#include "tensorgrove/core/aten.h"
#include "tensorgrove/episodes/transitions.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

/// Two rows of three steps. The first row's first episode ends after two.
TensorDict steps() {
  const Tensor numbers = aten::arange(6, at::kFloat).view({2, 3, 1});
  return make_tensordict(
      {{"x", numbers}, {{"next", "reward"}, numbers}, {{"next", "done"}, numbers.eq(1)}}, {2, 3});
}

TEST(Episodes, SplitPadAndMerge) {
  EXPECT_EQ(numbers_in(episode_ids(steps())), (Numbers{0, 0, 1, 2, 2, 2}));
  EpisodeOrigin origin;
  const Episodes episodes = split_episodes(steps(), {}, &origin);
  EXPECT_EQ(numbers_in(episodes[-1]["x"]), (Numbers{3, 4, 5}));
  EXPECT_EQ(numbers_in(episodes.table()["return"]), (Numbers{1, 2, 12}));
  EXPECT_EQ(numbers_in(episodes.padded(-1)["x"]), (Numbers{0, 1, -1, 2, -1, -1, 3, 4, 5}));
  for (const Episodes& back :
       {Episodes::from_padded(episodes.padded()), Episodes::from_jagged(episodes.jagged())}) {
    EXPECT_TRUE(back.offsets().equal(episodes.offsets()));
    EXPECT_TRUE(merge_episodes(back.steps(), origin)["x"].equal(steps()["x"]));
  }
  EXPECT_THROW(episodes[3], Error);
}

TEST(Episodes, ATransitionNeverReachesIntoTheNextEpisode) {
  const Tensor numbers = aten::arange(5, at::kLong);
  const Episodes episodes =
      to_transitions({.steps = make_tensordict({{{"next", "terminated"}, numbers.eq(1)}}, {5}),
                      .states = make_tensordict({{"observation", numbers}}, {5}),
                      .lengths = numbers.slice(0, 2, 4),
                      .ids = numbers.slice(0, 0, 2)});
  EXPECT_EQ(numbers_in(episodes.steps()[{"next", "observation"}]), (Numbers{1, 1, 3, 4}));
  EXPECT_EQ(numbers_in(episodes.steps()[{"next", "truncated"}]), (Numbers{0, 0, 0, 1}));
}

}  // namespace
}  // namespace tensorgrove
