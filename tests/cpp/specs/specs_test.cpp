#include <ATen/CPUGeneratorImpl.h>

#include "support.h"

namespace tensorgrove {
namespace {

std::vector<Ref<Spec>> every_kind() {
  return {bounded(-1, 2, {3}),
          bounded(-3, 3, {3}, {.dtype = at::kInt}),
          bounded(0, INFINITY, {2}, {.dtype = at::kDouble}),
          unbounded({2}),
          categorical(5, {2}),
          binary({4}),
          one_hot(3),
          multi_categorical(positions({2, 7})),
          multi_one_hot({2, 3}),
          composite({{"x", unbounded({2})}, {{"n", "y"}, one_hot(4)}})};
}

TEST(Spec, SamplesAreInTheSpecAndStayAsTheyAreWhenProjected) {
  for (const Ref<Spec>& spec : every_kind()) {
    const Value value = spec->rand({6});
    EXPECT_TRUE(spec->is_in(value)) << spec->repr();
    const TensorDict before = set(make_node({}), "value", value);
    EXPECT_TRUE(
        all(compare(before, set(make_node({}), "value", spec->project(value)), Comparison::Equal)));
  }
}

TEST(Spec, ASeedGivesTheSameSamplesOnBothRoutes) {
  const auto draw = [](const Spec& spec, bool direct) {
    const bool was_direct = set_direct_route(direct);
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    generator.set_current_seed(7);
    TensorDict samples = make_tensordict({{"one", spec.rand()}, {"many", spec.rand({50})}}, {});
    set_direct_route(was_direct);
    return samples;
  };
  for (const Ref<Spec>& spec : every_kind()) {
    EXPECT_TRUE(all(compare(draw(*spec, true), draw(*spec, false), Comparison::Equal)))
        << spec->repr();
  }
}

TEST(Spec, IndexingUndoesExpanding) {
  for (const Ref<Spec>& spec : every_kind()) {
    const Ref<Spec> batched = expand(spec, concat({5}, to_shape(spec->shape())));
    EXPECT_TRUE(index(batched, {3})->equals(*spec)) << spec->repr();
    EXPECT_FALSE(batched->equals(*spec));
  }
  EXPECT_TRUE(fails(ErrorKind::Index, "last dimension", [] { index(Ref<Spec>(one_hot(3)), {0}); }));
}

TEST(Spec, AMaskLimitsSamplesAndProjections) {
  const Ref<DiscreteSpec> spec = categorical(3);
  spec->update_mask(positions({0, 1, 0}).to(at::kBool));
  EXPECT_TRUE(spec->rand({20}).tensor().eq(1).all().is_nonzero());
  EXPECT_TRUE(spec->project(positions({0, 9})).tensor().equal(positions({1, 1})));
  EXPECT_FALSE(spec->is_in(positions({2})));
}

TEST(Composite, RefusesAWrongShapeAndItself) {
  const Ref<Composite> spec = composite({{{"n", "x"}, unbounded({4, 2})}}, {4});
  EXPECT_TRUE(fails(ErrorKind::Value, R"("y" has shape [3])",
                    [&] { spec->set({"m", "y"}, unbounded({3})); }));
  EXPECT_TRUE(fails(ErrorKind::Value, "contain itself", [&] { spec->set({"m", "self"}, spec); }));
  EXPECT_EQ(spec->items({.nested = true}).size(), 2U);
}

}  // namespace
}  // namespace tensorgrove
