#include "support.h"

namespace tensorgrove {
namespace {

TensorDict holding(const Tensor& tensor) {
  return make_tensordict({{"a", tensor}}, {tensor.size(0)});
}

Numbers numbers(const TensorDict& td) { return numbers_in(td["a"]); }

template <class Key, class Given>
concept Assignable = requires(TensorDict td, Key key, Given given) { td[key] = given; };
template <class Key>
concept Incrementable = requires(TensorDict td, Key key) { td[key] += 1; };

// A write to the result of a subscript would change a temporary.
static_assert(!Assignable<const char*, Tensor> && !Assignable<const char*, double>);
static_assert(!Assignable<int, TensorDict> && !Assignable<Slice, TensorDict>);
static_assert(!Assignable<Tensor, TensorDict> && !Assignable<Index, TensorDict>);
static_assert(!Incrementable<const char*> && !Incrementable<int> && !Incrementable<Tensor>);

TEST(Subscripts, AKeyGivesTheStoredTensor) {
  const TensorDict td = sample();
  EXPECT_TRUE(td["a"].is_same(td.tensor("a")));
  EXPECT_TRUE(td[std::string("a")].is_same(td.tensor("a")));
  EXPECT_TRUE((td[{"n", "b"}].equal(counting({4, 3, 2}))));
  EXPECT_TRUE(lazy_stack({td, td})["a"].equal(counting({4, 3}).expand({2, 4, 3})));
  EXPECT_TRUE(fails(ErrorKind::Key, "\"z\"", [&] { td["z"]; }));
  EXPECT_TRUE(fails(ErrorKind::Type, "not a tensor", [&] { td["n"]; }));
}

TEST(Subscripts, AnIndexGivesRows) {
  const TensorDict td = sample();
  EXPECT_EQ(numbers(td[0]), (Numbers{0, 1, 2}));
  EXPECT_EQ(numbers(td[-1]), (Numbers{9, 10, 11}));
  EXPECT_EQ(numbers(td[{0, 0}]), Numbers{0});
  EXPECT_EQ(numbers(td[{Ellipsis(), 1}]), (Numbers{1, 4, 7, 10}));
  EXPECT_EQ(numbers(td[Slice{.start = 3}]), (Numbers{9, 10, 11}));
  EXPECT_EQ(numbers(td[positions({2, 0})]), (Numbers{6, 7, 8, 0, 1, 2}));
  EXPECT_EQ(numbers(td[td["a"] > 9]), (Numbers{10, 11}));
  EXPECT_EQ(numbers(td[along_dim(1, 2)]), (Numbers{2, 5, 8, 11}));
  EXPECT_EQ(batch_of(td[{Slice{.stop = 2}, NewAxis()}]), (Sizes{2, 1, 3}));
  EXPECT_TRUE(fails(ErrorKind::Index, "4", [&] { td[4]; }));
}

TEST(Operators, TakeANumberOrATensorOnEitherSide) {
  const TensorDict td = holding(positions({1, 2, 4}));
  EXPECT_EQ(numbers(2 * td), (Numbers{2, 4, 8}));
  EXPECT_EQ(numbers(0.5 + td), (Numbers{1.5, 2.5, 4.5}));
  EXPECT_EQ(numbers(1 - td), (Numbers{0, -1, -3}));
  EXPECT_EQ(numbers(td - 1), (Numbers{0, 1, 3}));
  EXPECT_EQ(numbers(2 / td), (Numbers{2, 1, 0.5}));
  EXPECT_EQ(numbers(7 % td), (Numbers{0, 1, 3}));
  EXPECT_EQ(numbers(-td % 3), (Numbers{2, 1, 2}));
  EXPECT_EQ(numbers(positions({10, 20, 30}) - td), (Numbers{9, 18, 26}));
  EXPECT_EQ(numbers(td * td), (Numbers{1, 4, 16}));
  EXPECT_EQ(numbers((6 & td) | 1), (Numbers{1, 3, 5}));
  EXPECT_EQ(numbers(3 ^ td), (Numbers{2, 1, 7}));
  EXPECT_EQ(numbers(td), (Numbers{1, 2, 4}));
}

TEST(Operators, OrderingsMirror) {
  const TensorDict td = holding(positions({1, 2, 4}));
  for (const TensorDict& below : {td<2, 2> td, ~(td >= 2), ~(2 <= td)})
    EXPECT_EQ(numbers(below), (Numbers{1, 0, 0}));
  for (const TensorDict& above : {td > 2, 2 < td, ~(td <= 2), ~(positions({2, 2, 2}) >= td)})
    EXPECT_EQ(numbers(above), (Numbers{0, 0, 1}));
}

TEST(Operators, CompoundAssignmentWritesInPlace) {
  const Tensor stored = counting({3});
  TensorDict td = holding(stored);
  (td += 1) *= 6;
  td /= holding(at::tensor({1.F, 2.F, 3.F}));
  td -= counting({3});
  EXPECT_EQ(numbers_in(stored), (Numbers{6, 5, 4}));
  TensorDict flags = holding(positions({5, 6}));
  (((flags %= 4) |= 4) &= 6) ^= 1;
  EXPECT_EQ(numbers(flags), (Numbers{5, 7}));
  EXPECT_ANY_THROW(flags /= 2);
  EXPECT_EQ(numbers(flags), (Numbers{5, 7}));
}

TEST(NamedReductions, ReduceEverythingOrDimensionsOrFeatures) {
  const TensorDict td = holding(at::tensor({1.F, 2.F, 3.F, 6.F, 5.F, 10.F}).view({3, 2}));
  EXPECT_EQ(numbers(sum(td)), Numbers{27});
  EXPECT_EQ(numbers(prod(td, {0})), (Numbers{15, 120}));
  EXPECT_EQ(numbers(mean(td, Over::Features)), (Numbers{1.5, 4.5, 7.5}));
  EXPECT_EQ(numbers(var(td, 0)), (Numbers{4, 16}));
  EXPECT_EQ(numbers(tensorgrove::std(td, 0)), (Numbers{2, 4}));
  EXPECT_EQ(numbers(amin(td, -1)), (Numbers{1, 2}));
  EXPECT_EQ(numbers(amax(sample(), {0, 1})), Numbers{11});
  EXPECT_EQ(batch_of(amax(sample(), 1, /*keepdim=*/true)), (Sizes{4, 1}));
  EXPECT_EQ(numbers(norm(holding(at::tensor({3.F, -4.F})))), Numbers{5});
  EXPECT_NEAR(numbers(logsumexp(holding(at::zeros({4})), 0)).front(), std::log(4), 1e-6);
  const TensorDict gaps = holding(at::tensor({1.F, NAN, 5.F}));
  EXPECT_EQ(numbers(nansum(gaps, 0)), Numbers{6});
  EXPECT_EQ(numbers(nanmean(gaps)), Numbers{3});
}

TEST(NamedReductions, ExtremesComeWithTheirIndices) {
  const TensorDict td = holding(positions({3, 1, 4, 2}));
  EXPECT_EQ(numbers(max(td, 0).values), Numbers{4});
  EXPECT_EQ(numbers(min(td, 0).indices), Numbers{1});
  EXPECT_EQ(numbers(cummin(td, 0).values), (Numbers{3, 1, 1, 1}));
  EXPECT_EQ(numbers(cummax(td, 0).indices), (Numbers{0, 0, 2, 2}));
}

TEST(Creation, KeepsKeysAndFeatures) {
  const TensorDict td = holding(counting({2, 2}));
  EXPECT_EQ(numbers(zeros_like(td)), Numbers(4, 0));
  EXPECT_EQ(numbers(full_like(td, 7)), Numbers(4, 7));
  EXPECT_EQ(ones_like(td, {.dtype = at::kLong})["a"].scalar_type(), at::kLong);
  EXPECT_EQ(empty_like(td)["a"].sizes(), (Sizes{2, 2}));
  EXPECT_EQ(numbers(new_ones(td, {3})), Numbers(6, 1));
  EXPECT_EQ(numbers(new_full(td, {}, 5)), Numbers(2, 5));
  const TensorDict many = new_empty(td, {5, 1000});
  EXPECT_NEAR(numbers(mean(rand_like(many))).front(), 0.5, 0.05);
  EXPECT_NEAR(numbers(var(randn_like(many))).front(), 1, 0.1);
}

}  // namespace
}  // namespace tensorgrove
