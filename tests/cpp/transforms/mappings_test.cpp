// The transforms that change each step on its own.

#include "clocks.h"

namespace tensorgrove::transforms {
namespace {

const TransformKeys kX{.in = {"x"}};
const TransformKeys kBothWays{.in = {"x"}, .in_inv = {"x"}};

Tensor floats(c10::ArrayRef<float> values) { return at::tensor(values); }

Tensor applied(const TransformPtr& transform, const Tensor& tensor, const Path& key = "x") {
  return transform->call({}, make_tensordict({{key, tensor}}, {}))[key];
}

Tensor inverted(const TransformPtr& transform, const Tensor& tensor) {
  return transform->invert({}, make_tensordict({{"x", tensor}}, {}))["x"];
}

/// The sorted keys of the outcome of a step of one clock, whose specs must agree with its data.
Texts outputs_with(const TransformPtr& transform) {
  TransformedEnv env(Ref<Env>::adopt(new Clocks({3})), {transform});
  check_env_specs(env);
  Texts keys = key_texts(env.rand_step(env.reset()).child("next"));
  std::ranges::sort(keys);
  return keys;
}

TEST(ObservationNorm, ScalesOutputsAndUndoesThatForInputs) {
  const TransformPtr scaling = observation_norm(kBothWays, 1, 2);
  EXPECT_EQ(numbers_in(applied(scaling, floats({0, 3}))), (Numbers{1, 7}));
  EXPECT_EQ(numbers_in(inverted(scaling, floats({1, 7}))), (Numbers{0, 3}));
  EXPECT_EQ(applied(scaling, floats({0})).scalar_type(), at::kFloat);
  const TransformPtr standard = observation_norm(kX, floats({1, 2}), floats({2, 4}), true);
  EXPECT_EQ(numbers_in(applied(standard, positions({5, 4}))), (Numbers{2, 0.5}));
  EXPECT_TRUE(fails(ErrorKind::Runtime, "no loc and scale",
                    [] { applied(observation_norm(kX, {}, {}), floats({1})); }));
}

TEST(RewardScaling, ActsOnTheRewardByDefault) {
  EXPECT_EQ(numbers_in(applied(reward_scaling(-1, 0.5), floats({2, 6}), "reward")),
            (Numbers{0, 2}));
  EXPECT_EQ(numbers_in(applied(reward_scaling(-1, 0.5, kX, true), floats({2}))), Numbers{6});
}

TEST(RewardClipping, TakesOneBoundOrBoth) {
  const Tensor rewards = floats({-3, 0.5, 3});
  EXPECT_EQ(numbers_in(applied(reward_clipping(-1, 1), rewards, "reward")), (Numbers{-1, 0.5, 1}));
  EXPECT_EQ(numbers_in(applied(reward_clipping({}, 0), rewards, "reward")), (Numbers{-3, 0, 0}));
  EXPECT_TRUE(fails(ErrorKind::Type, "RewardClipping needs", [] { reward_clipping({}, {}); }));
}

TEST(ClipTransform, LimitsOutputsInputsAndSpecs) {
  EXPECT_EQ(numbers_in(applied(clip_transform(kX, 0, {}), floats({-1, 9}))), (Numbers{0, 9}));
  EXPECT_EQ(numbers_in(inverted(clip_transform(kBothWays, 0, 2), floats({-1, 9}))),
            (Numbers{0, 2}));
  TransformedEnv env(Ref<Env>::adopt(new Clocks({3})), {clip_transform({.in = {"time"}}, 0, 2)});
  const Ref<Spec> spec = find_spec(env.specs(), Role::Observation, "time");
  EXPECT_TRUE(spec->is_in(at::ones({1, 1}) * 2));
  EXPECT_FALSE(spec->is_in(at::ones({1, 1}) * 3));
  EXPECT_TRUE(fails(ErrorKind::Value, "low is above high", [] { clip_transform(kX, 2, 1); }));
}

TEST(SignTransform, KeepsOnlyTheSign) {
  EXPECT_EQ(numbers_in(applied(sign_transform(kX), floats({-2, 0, 0.5}))), (Numbers{-1, 0, 1}));
}

TEST(LineariseRewards, AddsUpTheLastDimension) {
  const Tensor rewards = counting({2, 3});
  EXPECT_EQ(numbers_in(applied(linearise_rewards(kX), rewards)), (Numbers{3, 12}));
  EXPECT_EQ(numbers_in(applied(linearise_rewards(kX, floats({1, -1, 2})), rewards)),
            (Numbers{3, 9}));
  EXPECT_TRUE(fails(ErrorKind::Value, "2 weights",
                    [&] { applied(linearise_rewards(kX, floats({1, 1})), rewards); }));
}

TEST(DTypeCastTransform, RefusesValuesThatWouldWrap) {
  const TransformPtr cast = dtype_cast_transform(at::kLong, at::kByte, kBothWays);
  const Tensor bytes = applied(cast, positions({0, 255}));
  EXPECT_EQ(bytes.scalar_type(), at::kByte);
  EXPECT_TRUE(inverted(cast, bytes).equal(positions({0, 255})));
  EXPECT_TRUE(
      fails(ErrorKind::Value, "outside the range", [&] { applied(cast, positions({256})); }));
}

TEST(DoubleToFloat, FindsItsEntries) {
  EXPECT_EQ(applied(double_to_float(), at::ones({1}, at::kDouble)).scalar_type(), at::kFloat);
  EXPECT_EQ(applied(double_to_float(), positions({1})).scalar_type(), at::kLong);
  EXPECT_EQ(inverted(double_to_float(), floats({1})).scalar_type(), at::kDouble);
}

TEST(DeviceCastTransform, MovesAllEntriesOrSome) {
  const TensorDict data = make_tensordict({{"x", at::ones({1})}, {"y", at::ones({1})}}, {});
  EXPECT_TRUE(device_cast_transform(at::kMeta)->call({}, copy(data))["y"].is_meta());
  const TensorDict some = device_cast_transform(at::kMeta, {}, kX)->call({}, copy(data));
  EXPECT_TRUE(some["x"].is_meta());
  EXPECT_TRUE(some["y"].is_cpu());
}

TEST(MakeMapping, DerivesTheSpecFromTheBounds) {
  const auto negate = [](const Context&, const Tensor& x) { return 10 - x; };
  TransformedEnv env(
      Ref<Env>::adopt(new Clocks({3})),
      {clip_transform({.in = {"time"}}, 0, 2),
       make_mapping("Countdown", {.in = {"time"}, .out = {"left"}}, {.apply = negate})});
  EXPECT_EQ(values_of(rollout(env, 3), "left"), (Sizes{10, 9, 8}));
  const Ref<Spec> spec = find_spec(env.specs(), Role::Observation, "left");
  EXPECT_EQ(numbers_in(dynamic_cast<const BoxSpec&>(*spec).low()), Numbers{8});
}

TEST(FlattenObservation, JoinsDimensionsButNotThoseOfTheBatch) {
  const TransformPtr flatten = flatten_observation(kX, -2, -1);
  EXPECT_TRUE(applied(flatten, counting({2, 3, 4})).equal(counting({2, 12})));
  EXPECT_TRUE(fails(ErrorKind::Runtime, "batch size",
                    [&] { flatten->call({}, make_tensordict({{"x", counting({2, 3})}}, {2})); }));
}

TEST(UnsqueezeTransform, AddsADimensionToOutputsAndTakesItOffInputs) {
  const TransformPtr transform = unsqueeze_transform(kBothWays, -2);
  EXPECT_EQ(applied(transform, counting({2, 3})).sizes(), (Sizes{2, 1, 3}));
  EXPECT_EQ(inverted(transform, counting({2, 1, 3})).sizes(), (Sizes{2, 3}));
}

TEST(SqueezeTransform, CountsPositiveDimensionsAfterTheBatch) {
  TransformedEnv env(Ref<Env>::adopt(new Clocks({3, 3})), {squeeze_transform({.in = {"time"}}, 0)});
  EXPECT_EQ(env.reset()["time"].sizes(), Sizes{2});
}

TEST(PermuteTransform, ReordersAndRestores) {
  const TransformPtr transform = permute_transform(kBothWays, {-1, -3, -2});
  const Tensor moved = applied(transform, counting({1, 2, 3}));
  EXPECT_EQ(moved.sizes(), (Sizes{3, 1, 2}));
  EXPECT_EQ(numbers_in(moved), (Numbers{0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(inverted(transform, moved).equal(counting({1, 2, 3})));
  EXPECT_TRUE(fails(ErrorKind::Value, "no permutation", [] { permute_transform(kX, {-1, -1}); }));
}

TEST(ToTensorImage, PutsChannelsFirstAndScales) {
  const Tensor pixels = positions({255, 0, 0, 0, 0, 255}).to(at::kByte).view({1, 2, 3});
  const Tensor image = applied(to_tensor_image(kX), pixels);
  EXPECT_EQ(image.sizes(), (Sizes{3, 1, 2}));
  EXPECT_EQ(numbers_in(image), (Numbers{1, 0, 0, 0, 0, 1}));
}

TEST(GrayScale, WeighsRedGreenAndBlue) {
  const Tensor primaries = floats({1, 0, 0, 0, 1, 0, 0, 0, 1}).view({3, 1, 3});
  const Tensor gray = applied(gray_scale(kX), primaries);
  EXPECT_EQ(gray.sizes(), (Sizes{1, 1, 3}));
  EXPECT_TRUE(gray.flatten().allclose(floats({0.299, 0.587, 0.114}), 0, 1e-3));
}

TEST(Resize, Interpolates) {
  const Tensor row = floats({0, 4}).view({1, 2});
  EXPECT_EQ(numbers_in(applied(resize(kX, 1, 4), row)), (Numbers{0, 1, 3, 4}));
  EXPECT_EQ(numbers_in(applied(resize(kX, 1, 4, "nearest"), row)), (Numbers{0, 0, 4, 4}));
  EXPECT_TRUE(fails(ErrorKind::Value, "\"area\"", [] { resize(kX, 1, 4, "area"); }));
}

TEST(CenterCrop, CropsOrPads) {
  EXPECT_EQ(numbers_in(applied(center_crop(kX, 1, 2), counting({3, 4}))), (Numbers{5, 6}));
  EXPECT_EQ(numbers_in(applied(center_crop(kX, 1, 3), at::ones({1, 1}))), (Numbers{0, 1, 0}));
}

TEST(RenameTransform, MovesOrCopies) {
  const TransformKeys keys{.in = {"time"}, .out = {{"clock", "t"}}};
  EXPECT_EQ(outputs_with(rename_transform(keys)),
            (Texts{"clock.t", "done", "reward", "terminated"}));
  EXPECT_EQ(outputs_with(rename_transform(keys, true)),
            (Texts{"clock.t", "done", "reward", "terminated", "time"}));
}

TEST(SelectTransform, KeepsRewardsAndFlagsByDefault) {
  EXPECT_EQ(outputs_with(select_transform({})), (Texts{"done", "reward", "terminated"}));
  EXPECT_EQ(outputs_with(select_transform({"time"}, {.keep_rewards = false})),
            (Texts{"done", "terminated", "time"}));
}

TEST(ExcludeTransform, DropsOutputsThatExist) {
  EXPECT_EQ(outputs_with(exclude_transform({"time"})), (Texts{"done", "reward", "terminated"}));
  EXPECT_TRUE(fails(ErrorKind::Key, "\"tim\"", [] { outputs_with(exclude_transform({"tim"})); }));
}

TEST(CatTensors, JoinsInTheGivenOrder) {
  const TensorDict data = make_tensordict({{"a", floats({0.5})}, {"b", positions({2, 3})}}, {});
  const TensorDict joined = cat_tensors({.keys = {"b", "a"}, .out = "v"})->call({}, data);
  EXPECT_EQ(key_texts(joined), Texts{"v"});
  EXPECT_EQ(numbers_in(joined["v"]), (Numbers{2, 3, 0.5}));
  EXPECT_EQ(outputs_with(cat_tensors()),
            (Texts{"done", "observation_vector", "reward", "terminated"}));
}

}  // namespace
}  // namespace tensorgrove::transforms
