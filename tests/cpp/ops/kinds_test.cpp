#include <random>

#include "support.h"

namespace tensorgrove {
namespace {

std::vector<TensorDict> unequal_rows() {
  return {make_tensordict({{"id", at::tensor(7)}, {"tokens", counting({1})}}, {}),
          make_tensordict({{"id", at::tensor(8)}, {"tokens", counting({3})}}, {})};
}

TEST(LazyStack, SharesItsMembers) {
  const std::vector<TensorDict> rows = unequal_rows();
  const TensorDict td = lazy_stack(rows);
  EXPECT_TRUE(index(td, {1}).is(rows[1]));
  set(td, "score", counting({2}));
  EXPECT_EQ(rows[1].tensor("score").item<float>(), 1);
  append(td, rows[0]);
  EXPECT_EQ(batch_of(td), Sizes{3});
}

TEST(LazyStack, ReadsUnequalEntriesOnlyWhenToldHow) {
  const TensorDict td = lazy_stack(unequal_rows());
  EXPECT_TRUE(fails(ErrorKind::Runtime, "\"tokens\"", [&] { td.tensor("tokens"); }));
  EXPECT_TRUE(
      get_padded(td, "tokens", -1).flatten().equal(at::tensor({0.F, -1.F, -1.F, 0.F, 1.F, 2.F})));
  EXPECT_TRUE(Value(maybe_dense_stack(unequal_rows())).is_lazy());
}

TEST(LazyStack, ActsAsItsDenseForm) {
  const TensorDict td = sample();
  for (const int64_t dim : {0, 1}) {
    const auto work = [](const TensorDict& source) {
      return dense(index(transpose(source, 0, 1) + 1, {positions({2, 0})}));
    };
    EXPECT_TRUE(all(compare(work(to_lazystack(td, dim)), work(td), Comparison::Equal)));
  }
}

TEST(Padding, GoesThereAndBack) {
  const std::vector parts{make_tensordict({{"x", counting({1})}}, {1}),
                          make_tensordict({{"x", counting({3})}}, {3})};
  const TensorDict padded = pad_sequence(parts, {.mask_key = Path("masks")});
  EXPECT_EQ(batch_of(padded), (Sizes{2, 3}));
  const TensorDict back = unpad_sequence(exclude(padded, Path("masks")), padded.at("masks"));
  EXPECT_TRUE(index(back, {0}).tensor("x").equal(counting({1})));
}

TEST(Consolidate, PutsAllLeavesInOneBuffer) {
  const TensorDict td = consolidate(sample());
  EXPECT_TRUE(is_consolidated(td));
  EXPECT_TRUE(td.tensor("a").is_alias_of(td.tensor({"n", "b"})));
  EXPECT_TRUE(all(compare(td, sample(), Comparison::Equal)));
}

TEST(Tensorclass, HasOnlyItsFields) {
  const Object point = make_tensorclass("Point", {"x", "y"});
  std::vector<Item> fields{{.path = "x", .value = counting({3})}};
  const TensorDict points = make_tensordict(fields, {.batch = {3}, .tag = point});
  EXPECT_TRUE(index(points, {0})->header.tag.is(point));
  EXPECT_TRUE(fails(ErrorKind::Attribute, "\"z\"", [&] { set(points, "z", counting({3})); }));
}

TEST(Entries, KeepOrderAndFindEveryKeyAsOthersGo) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  Entries entries;
  std::vector<Key> expected;
  for (int round = 0; round < 2000; ++round) {
    if (expected.empty() || random() % 5 < (round < 1000 ? 3U : 2U)) {
      expected.emplace_back(std::to_string(round));
      entries.append(expected.back(), counting({}));
    } else {
      const Entries before = entries;
      const size_t at = round % 2 == 0 ? 0 : random() % expected.size();
      entries.erase(expected[at]);
      ASSERT_EQ(entries.slot(expected[at]), Entries::kAbsent);
      ASSERT_EQ(before.slot(expected[at]), at);
      expected.erase(expected.begin() + static_cast<int64_t>(at));
    }
    ASSERT_EQ(entries.keys(), PathRef(expected));
    for (size_t at = 0; at < expected.size(); ++at) ASSERT_EQ(entries.slot(expected[at]), at);
  }
}

TEST(Lazy, ALaterMemberMayHoldTheFirstTensor) {
  const TensorDict bare = make_node({.batch = {4, 3}});
  const TensorDict stacked = lazy_stack({bare, sample()}, 0);
  EXPECT_TRUE(first_tensor(stacked).equal(counting({4, 3})));
  EXPECT_FALSE(is_empty(stacked));
  EXPECT_TRUE(is_empty(lazy_stack({bare, bare}, 0)));
}

}  // namespace
}  // namespace tensorgrove
