#include "support.h"

namespace tensorgrove {
namespace {

TEST(Arithmetic, PairsLeavesByKey) {
  const TensorDict left = make_tensordict({{"a", counting({2})}, {"b", counting({2}) * 10}}, {2});
  const TensorDict right = make_tensordict({{"b", at::ones({2})}, {"a", at::zeros({2})}}, {2});
  const TensorDict result = (left - right) * 2;
  EXPECT_TRUE(result.tensor("a").equal(at::tensor({0.F, 2.F})));
  EXPECT_TRUE(result.tensor("b").equal(at::tensor({-2.F, 18.F})));
  EXPECT_TRUE(fails(ErrorKind::Key, "\"b\"", [&] { add(left, select(right, Path("a"))); }));
}

TEST(Arithmetic, SpreadsATensorOverTheFeatures) {
  const Tensor weights = counting({4, 3});
  const TensorDict result = sample() * weights;
  EXPECT_TRUE(result.tensor({"n", "b"}).equal(counting({4, 3, 2}) * weights.unsqueeze(-1)));
}

TEST(Arithmetic, InPlaceChangesAllLeavesOrNone) {
  const TensorDict td = make_tensordict({{"x", at::ones({2})}, {"n", positions({1, 1})}}, {2});
  EXPECT_ANY_THROW(div_(td, 2));
  EXPECT_TRUE(td.tensor("x").equal(at::ones({2})));
  add_(td, 2);
  EXPECT_TRUE(td.tensor("n").equal(positions({3, 3})));
}

TEST(Arithmetic, ATensorStoredTwiceChangesOnce) {
  const Tensor shared = at::ones({2});
  mul_(make_tensordict({{"a", shared}, {"b", shared}}, {2}), 3);
  EXPECT_TRUE(shared.equal(at::ones({2}) * 3));
}

TEST(Reductions, ActOnEachLeafOrOnAllTogether) {
  const TensorDict td = sample();
  EXPECT_EQ(batch_of(sum(td, 0)), Sizes{3});
  EXPECT_TRUE(mean(td, -1).tensor({"n", "b"}).equal(counting({4, 3, 2}).mean(1)));
  EXPECT_EQ(reduce_together(td, {.name = "sum"}).front().item<float>(), 66 + 276);
  EXPECT_TRUE(extremes("max", td, 0).indices.tensor("a").equal(positions({3, 3, 3})));
}

TEST(Masks, ChooseRows) {
  const TensorDict td = sample();
  const Tensor mask = counting({4, 3}) > 5;
  const Tensor expected = counting({4, 3, 2}).masked_fill(mask.unsqueeze(-1), -1);
  EXPECT_TRUE(masked_fill(td, mask, -1).tensor({"n", "b"}).equal(expected));
  EXPECT_TRUE(where(~mask, td, -1).tensor({"n", "b"}).equal(expected));
}

TEST(Describe, CountsNaNsAndLeavesThemOut) {
  const TensorDict td = make_tensordict({{"x", at::tensor({1.F, NAN, 5.F})}}, {3});
  const LeafSummary summary = describe(td).front();
  EXPECT_EQ(summary.nans, 1);
  EXPECT_EQ(summary.mean, 3.0);
  EXPECT_EQ(summary.bytes, 12);
}

}  // namespace
}  // namespace tensorgrove
