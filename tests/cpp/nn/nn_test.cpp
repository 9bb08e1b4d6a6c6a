#include <torch/nn/modules/linear.h>

#include "support.h"
#include "tensorgrove/nn/module.h"

namespace tensorgrove::nn {
namespace {

using Paths = std::vector<Path>;

Tensor twice(const Tensor& x) { return x * 2; }

TEST(Module, RoutesNestedKeysAndDiscardsResults) {
  const auto both = [](const Tensor& a, const Tensor& b) { return std::tuple(a + b.sum(-1), a); };
  const TensorDict td = sample();
  EXPECT_TRUE(make_module(both, {"a", {"n", "b"}}, {{"out", "sum"}, "_"})(td).is(td));
  EXPECT_EQ(key_texts(td), (Texts{"a", "n.b", "out.sum"}));
  EXPECT_TRUE(td.tensor({"out", "sum"}).equal(counting({4, 3}) * 5 + 1));
}

TEST(Module, TakesFunctionsOfNothingAndOfContainers) {
  const TensorDict td = sample();
  make_module([] { return counting({4, 3, 2}).unbind(-1); }, {}, {"even", "odd"})(td);
  EXPECT_TRUE(td.tensor("odd").equal(td.tensor("even") + 1));
  const auto inner = [](c10::ArrayRef<Value> inputs) {
    return std::vector{inputs[0].node().at("b")};
  };
  Module(inner, {"n"}, {"b"})(td);
  EXPECT_TRUE(td.at("b").is(td.at({"n", "b"})));
}

TEST(Module, SharesTheParametersOfATorchModule) {
  torch::nn::Linear layer(3, 2);
  const TensorDict td = make_tensordict({{"x", counting({4, 3})}}, {4});
  make_module(layer, {"x"}, {"y"})(td).tensor("y").sum().backward();
  EXPECT_TRUE(td.tensor("y").equal(layer(td.tensor("x"))));
  EXPECT_TRUE(layer->weight.grad()[0].equal(td.tensor("x").sum(0)));
  EXPECT_TRUE(fails(ErrorKind::Type, "cannot take 2 tensors",
                    [&] { make_module(layer, {"x", "y"}, {"z"}); }));
}

TEST(Module, SaysWhatIsWrong) {
  const TensorDict td = sample();
  const auto run = [&](const Path& input, const Paths& outputs) {
    make_module(twice, {input}, outputs)(td);
  };
  EXPECT_TRUE(fails(ErrorKind::Key, R"(module that writes ["y"])", [&] { run("x", {"y"}); }));
  EXPECT_TRUE(fails(ErrorKind::Key, R"("x")", [&] { run("x", {"y"}); }));
  EXPECT_TRUE(fails(ErrorKind::Type, R"("n" is a tensordict)", [&] { run("n", {"y"}); }));
  EXPECT_TRUE(fails(ErrorKind::Runtime, "expected 2", [&] { run("a", {"y", "z"}); }));
  EXPECT_EQ(key_texts(td), (Texts{"a", "n.b"}));
}

Module branches() {
  return sequence({make_module(twice, {"a"}, {"hidden"}),
                   sequence({make_module(twice, {"hidden"}, {"left"}),
                             make_module(twice, {{"n", "b"}}, {"right"})}),
                   make_module(twice, {"left"}, {"hidden"})});
}

TEST(Sequence, ReadsWhatNoEarlierStepWrites) {
  const Module model = branches();
  EXPECT_EQ(model.in_keys(), (Paths{"a", {"n", "b"}}));
  EXPECT_EQ(model.out_keys(), (Paths{"left", "right", "hidden"}));
  EXPECT_TRUE(model(sample()).tensor("hidden").equal(counting({4, 3}) * 8));
}

TEST(Sequence, SelectsStepsAtAnyDepth) {
  const Module right = select_subsequence(branches(), {.out_keys = Paths{"right"}});
  EXPECT_EQ(key_texts(right(sample())), (Texts{"a", "n.b", "right"}));
  const Module rest = select_subsequence(branches(), {.in_keys = Paths{"hidden"}});
  EXPECT_EQ(rest.steps().size(), 2U);
  EXPECT_EQ(rest.out_keys(), (Paths{"left", "hidden"}));
  EXPECT_EQ(select_subsequence(rest, {.out_keys = Paths{"left"}}).out_keys(), Paths{"left"});
  EXPECT_TRUE(fails(ErrorKind::Value, "no module leads", [] {
    select_subsequence(branches(), {.in_keys = Paths{"a"}, .out_keys = Paths{"right"}});
  }));
}

}  // namespace
}  // namespace tensorgrove::nn
