#include "support.h"

namespace tensorgrove {
namespace {

Texts texts_of(const TensorDict& td) {
  Texts texts;
  for (const Object& item : as_non_tensor(td.child("text")).array().items())
    texts.push_back(item.text());
  return texts;
}

TensorDict labelled_rows() {
  std::vector<TensorDict> rows;
  for (const char* text : {"zero", "one", "two"}) {
    rows.push_back(make_tensordict(
        {{"id", at::tensor(std::ssize(rows))}, {"text", non_tensor(Object(text))}}, {}));
  }
  return stack(rows);
}

TEST(Index, GivesWhatTheTensorGives) {
  const TensorDict td = sample();
  const Tensor b = td.tensor({"n", "b"});
  const Tensor picks = positions({3, -4, 3});
  const std::vector<std::pair<Index, Tensor>> cases{
      {{-1}, b.select(0, 3)},
      {{Slice{.start = 1, .step = 2}, 2}, b.slice(0, 1, 4, 2).select(1, 2)},
      {{Ellipsis(), NewAxis()}, b.unsqueeze(2)},
      {{Slice{.start = 9}}, b.slice(0, 4)},
      {{picks}, b.index_select(0, positions({3, 0, 3}))},
      {{Slice(), positions({2})}, b.slice(1, 2)},
      {{td.tensor("a").ge(10)}, b.view({12, 2}).slice(0, 10)},
  };
  for (const auto& [where, expected] : cases) {
    const TensorDict part = index(td, where);
    EXPECT_TRUE(part.tensor({"n", "b"}).equal(expected));
    EXPECT_EQ(batch_of(part.child("n")), expected.sizes().slice(0, expected.dim() - 1).vec());
  }
  EXPECT_TRUE(fails(ErrorKind::Index, "index 4", [&] { index(td, {positions({0, 4})}); }));
}

TEST(Assign, OverlappingRowsAreReadBeforeAnyIsWritten) {
  const TensorDict td = sample();
  const Tensor before = td.tensor("a").clone();
  assign(td, {Slice{.start = 1}}, index(td, {Slice{.stop = -1}}));
  EXPECT_TRUE(td.tensor("a").slice(0, 1).equal(before.slice(0, 0, 3)));
}

TEST(Assign, ScattersRowsAndCreatesMissingEntries) {
  const TensorDict td = make_node({.batch = {3}});
  assign(td, {positions({2, 0})}, make_tensordict({{{"n", "x"}, counting({2, 2}).add(1)}}, {2}));
  EXPECT_TRUE(td.tensor({"n", "x"}).flatten().equal(at::tensor({3.F, 4.F, 0.F, 0.F, 1.F, 2.F})));
}

TEST(Assign, AFailureWritesAndCreatesNothing) {
  const TensorDict td = sample();
  const TensorDict row = make_tensordict(
      {{"a", at::ones({3})}, {"new", at::ones({3})}, {{"n", "b"}, at::ones({3, 5})}}, {3});
  EXPECT_TRUE(fails(ErrorKind::Runtime, R"(("n", "b"))", [&] { assign(td, {0}, row); }));
  EXPECT_TRUE(all(compare(td, sample(), Comparison::Equal)));
}

TEST(Assign, AWriteIntoAViewCarriesTheGradientToItsBase) {
  const TensorDict td = sample();
  const Tensor source = at::ones({3}).requires_grad_();
  set_(index(td, {1}), "a", source.mul(2));
  td.tensor("a").sum().backward();
  EXPECT_TRUE(source.grad().equal(at::ones({3}).mul(2)));
}

TEST(Update, AFailureLeavesEveryEntryInItsPlace) {
  const TensorDict td = sample();
  const Tensor a = td.tensor("a");
  const TensorDict source = make_tensordict(
      {{"a", at::ones({4, 3})}, {"c", at::ones({4, 3})}, {"bad", at::ones({5})}}, {});
  EXPECT_TRUE(fails(ErrorKind::Runtime, R"("bad" has shape [5])", [&] { update(td, source); }));
  EXPECT_TRUE(td.tensor("a").is_same(a));
  EXPECT_EQ(key_texts(td), (Texts{"a", "n.b"}));
}

TEST(Rebatch, ActsOnBatchDimensionsAlone) {
  const TensorDict td = sample();
  const Tensor b = td.tensor({"n", "b"});
  const auto leaf_of = [](const TensorDict& result) { return result.tensor({"n", "b"}); };
  EXPECT_TRUE(leaf_of(reshape(td, {2, -1})).equal(b.view({2, 6, 2})));
  EXPECT_TRUE(leaf_of(flatten(permute(td, {1, 0}))).equal(b.transpose(0, 1).reshape({12, 2})));
  EXPECT_TRUE(leaf_of(expand(unsqueeze(td, 1), {2, 4, 5, -1}))
                  .equal(b.unsqueeze(1).expand({2, 4, 5, 3, 2})));
  EXPECT_TRUE(leaf_of(squeeze(unflatten(td, 0, {1, 4}))).equal(b));
  EXPECT_THROW(view(permute(td, {1, 0}), {12}), c10::Error);
}

TEST(Join, UndoesCuttingAlongEitherDimension) {
  const TensorDict td = sample();
  for (const int64_t dim : {0, 1}) {
    EXPECT_TRUE(all(compare(stack(unbind(td, dim), dim), td, Comparison::Equal)));
    std::vector<TensorDict> pieces = split(td, 2, dim);
    for (TensorDict& piece : pieces) piece = clone(piece);
    EXPECT_TRUE(all(compare(cat(pieces, dim), td, Comparison::Equal)));
  }
  EXPECT_TRUE(fails(ErrorKind::Runtime, R"(key "n")", [&] { stack({td, select(td, Path("a"))}); }));
}

TEST(Rekey, MovesLeavesWithoutCopying) {
  const TensorDict td = sample();
  const TensorDict flat = flatten_keys(td, "/");
  EXPECT_TRUE(flat.tensor("n/b").is_same(td.tensor({"n", "b"})));
  EXPECT_EQ(key_texts(unflatten_keys(flat, "/")), key_texts(td));
  EXPECT_EQ(key_texts(exclude(td, Path{"n", "b"})), Texts{"a"});
  EXPECT_EQ(key_texts(rename_key_(td, "n", {"n", "inner"})), (Texts{"a", "n.inner.b"}));
}

TEST(Apply, TheFunctionMayEmptyTheContainer) {
  const TensorDict td = sample();
  const TensorDict negated = apply(td, [&](const Tensor& tensor) {
    td->replace({});
    return tensor.neg();
  });
  EXPECT_TRUE(negated.tensor({"n", "b"}).equal(counting({4, 3, 2}).neg()));
}

TEST(Write, AtAnIndexNeedsEveryKeyToExist) {
  const TensorDict td = sample();
  const TensorDict row = make_tensordict({{"a", at::ones({3})}, {"new", at::ones({3})}}, {3});
  EXPECT_TRUE(fails(ErrorKind::Key, "new", [&] { update_at_(td, row, {0}); }));
  EXPECT_TRUE(td.tensor("a").equal(counting({4, 3})));
  set_at_(td, {"n", "b"}, at::Scalar(-1), {1, 2, 0});
  EXPECT_EQ(td.tensor({"n", "b"}).view(-1).argmin().item<int64_t>(), 10);
}

TEST(Cast, FollowsAModelWhereItHasTheKey) {
  const TensorDict model = make_tensordict({{"a", at::zeros({4, 3}, at::kLong)}}, {4, 3});
  const TensorDict cast = cast_like(sample(), model);
  EXPECT_EQ(cast.tensor("a").scalar_type(), at::kLong);
  EXPECT_EQ(cast.tensor({"n", "b"}).scalar_type(), at::kFloat);
  EXPECT_TRUE(is_floating_point(sample()));
  EXPECT_FALSE(is_floating_point(cast));
}

TEST(NonTensor, TextFollowsItsRow) {
  const TensorDict td = labelled_rows();
  EXPECT_EQ(texts_of(index(td, {positions({2, 0})})), (Texts{"two", "zero"}));
  assign(index(td, {Slice{.start = 1}}), {0}, index(td, {2}));
  EXPECT_EQ(texts_of(cat({td, index(td, {Slice{.stop = 1}})})),
            (Texts{"zero", "two", "two", "zero"}));
}

TEST(Table, ExpandsVectorsIntoColumns) {
  const Table table = to_table("test", sample(), {.expand = true, .for_frame = true});
  ASSERT_EQ(table.columns.size(), 3U);
  EXPECT_EQ(table.columns[2].name, "n.b[1]");
  EXPECT_TRUE(table.columns[2].numbers.equal(counting({12, 2}).select(1, 1)));
  EXPECT_EQ(repr(labelled_rows()),
            "TensorDict(batch_size=[3], fields={id: i64[1], text: NonTensorStack})");
}

}  // namespace
}  // namespace tensorgrove
