#include <thread>

#include "support.h"

namespace tensorgrove {
namespace {

TEST(Key, EqualTextsShareARecordThatDiesWithItsLastKey) {
  const size_t before = Key::live_count();
  {
    const std::string text(200, 'x');  // too long to be permanent
    const Key first(text);
    EXPECT_EQ(first.id(), Key(std::string(text)).id());
    EXPECT_EQ(Key::live_count(), before + 1);
  }
  EXPECT_EQ(Key::live_count(), before);
}

TEST(Key, ThreadsCanMakeAndDropTheSameKeys) {
  const size_t before = Key::live_count();
  const auto churn = [] {
    for (int i = 0; i < 20000; ++i) {
      const std::string text(i % 2 == 0 ? 200 : 1, static_cast<char>('a' + (i % 7)));
      ASSERT_EQ(Key(text).text(), text);
    }
  };
  std::thread other(churn);
  churn();
  other.join();
  EXPECT_EQ(Key::live_count(), before);
}

TEST(Entries, KeepOrderAndLookupsAcrossTheSizeWhereTheyStartHashing) {
  Entries entries;
  for (int i = 0; i < 40; ++i) entries.append(std::to_string(i), at::tensor(i));
  const Entries snapshot = entries;
  for (int removed = 0; removed < 40; ++removed) {
    entries.erase(std::to_string(removed));
    ASSERT_EQ(entries.find(std::to_string(removed)), nullptr);
    for (int i = removed + 1; i < 40; ++i)
      ASSERT_EQ(entries.slot(std::to_string(i)), size_t(i - removed - 1));
  }
  EXPECT_EQ(snapshot.find("39")->tensor().item<int>(), 39);
}

TEST(Lookup, AMisspeltKeySuggestsTheNearest) {
  const TensorDict td = make_tensordict({{{"next", "reward"}, at::zeros({1})}}, {});
  EXPECT_TRUE(
      fails(ErrorKind::Key, R"(Did you mean "reward"?)", [&] { td.at({"next", "rewrad"}); }));
  EXPECT_FALSE(td.get({"next", "rewrad"}).defined());
  EXPECT_TRUE(fails(ErrorKind::Value, "is a tensor", [&] { td.get({"next", "reward", "x"}); }));
  EXPECT_TRUE(fails(ErrorKind::Runtime, "undefined", [] { TensorDict().batch_size(); }));
}

TEST(Lock, BlocksStructureButNotValues) {
  const TensorDict td = lock_(sample());
  EXPECT_TRUE(
      fails(ErrorKind::Runtime, R"(("n", "c"))", [&] { set(td, {"n", "c"}, counting({4, 3})); }));
  set_(td, "a", at::ones({4, 3}));
  EXPECT_EQ(td.tensor("a").sum().item<float>(), 12);
}

TEST(Lock, AChildUnlocksOnlyOnceItsLockedParentIsGone) {
  TensorDict parent = lock_(sample());
  const TensorDict child = parent.child("n");
  EXPECT_FALSE(can_unlock(child));
  parent = {};
  EXPECT_FALSE(unlock_(child)->locked());
}

TEST(Nesting, CyclesAreRefused) {
  const TensorDict td = sample();
  EXPECT_TRUE(
      fails(ErrorKind::Value, "contain itself", [&] { set(td.child("n"), {"x", "y"}, td); }));
  EXPECT_EQ(key_texts(td), (Texts{"a", "n.b"}));
  EXPECT_FALSE(td.contains({"n", "x"}));
}

TEST(Nesting, AChainGrownFromTheBottomIsRefusedByWalksAndFreedWithoutRecursion) {
  const TensorDict root = make_node({});
  TensorDict last = root;
  for (int i = 0; i < 200000; ++i) last = set(last, "n", make_node({})).child("n");
  EXPECT_TRUE(fails(ErrorKind::Value, "limit of 100", [&] { clone(root); }));
  lock_(root);
  EXPECT_TRUE(last->locked());
}

TEST(Header, ANamedChildNamesItsParentAndADeviceMovesEntries) {
  const TensorDict td = make_node({.batch = {4}, .device = at::kMeta});
  set(td, "n",
      set(make_node({.batch = {4, 3}, .names = Names({"row", "column"})}), "a", counting({4, 3})));
  EXPECT_EQ(td->header.names[0], "row");
  EXPECT_TRUE(td.tensor({"n", "a"}).is_meta());
}

}  // namespace
}  // namespace tensorgrove
