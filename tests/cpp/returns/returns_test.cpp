#include <cmath>

#include "support.h"
#include "tensorgrove/returns/estimator.h"
#include "tensorgrove/returns/scan.h"

namespace tensorgrove::returns {
namespace {

Tensor column(c10::ArrayRef<double> values) { return at::tensor(values).unsqueeze(-1); }

/// Three episodes: one that terminates, one that is truncated, and one that goes on.
Transitions episodes() {
  return {.value = column({1, 2, 3, 4, 5}),
          .next_value = column({2, NAN, 4, 8, 6}),
          .reward = column({1, 1, 1, 1, 1}),
          .done = column({0, 1, 0, 1, 0}).to(at::kBool),
          .terminated = column({0, 1, 0, 0, 0}).to(at::kBool)};
}

TEST(Returns, ContinueTruncatedEpisodesButNotTerminatedOnes) {
  const Transitions steps = episodes();
  for (const Method method : {Method::Gae, Method::TdLambda}) {
    const Estimate result = estimate(method, steps, 0.5, 0.5);
    EXPECT_EQ(numbers_in(result.advantage), (Numbers{0.75, -1, 0.25, 1, -1}));
    EXPECT_EQ(numbers_in(result.value_target), (Numbers{1.75, 1, 3.25, 5, 4}));
  }
  EXPECT_EQ(numbers_in(estimate(Method::Td0, steps, 0.5).value_target), (Numbers{2, 1, 3, 5, 4}));
  EXPECT_EQ(numbers_in(reward2go(steps.reward, steps.done, 0.5)), (Numbers{1.5, 1, 1.5, 1, 1}));
}

TEST(Returns, RefuseInputsThatDoNotFit) {
  Transitions steps = episodes();
  EXPECT_TRUE(fails(ErrorKind::Value, "gamma", [&] { estimate(Method::Gae, steps, 1.5); }));
  EXPECT_TRUE(fails(ErrorKind::Value, "is missing", [] { estimate(Method::Gae, {}, 0.5); }));
  steps.reward = steps.reward.squeeze(-1);
  EXPECT_TRUE(fails(ErrorKind::Runtime, "the reward has shape [5]",
                    [&] { estimate(Method::Gae, steps, 0.5); }));
}

TEST(Returns, DoublingAgreesWithTheScanInOrder) {
  for (const int64_t length : {1, 2, 7, 64, 65}) {
    const Recurrence recurrence{.term = aten::randn({3, length, 2}, at::kDouble),
                                .decay = aten::rand({3, length, 2}, at::kDouble).pow(0.05),
                                .is_last = aten::rand({3, length, 2}).lt(0.03),
                                .dim = 1};
    recurrence.is_last.select(1, -1).fill_(true);
    recurrence.term.select(1, length / 2).select(1, 0).fill_(NAN);
    EXPECT_TRUE(scan_by_doubling(recurrence)
                    .allclose(scan_in_order(recurrence), 1e-12, 1e-12, /*equal_nan=*/true));
  }
}

TEST(Estimator, WritesAllOrNothing) {
  const Transitions steps = episodes();
  const TensorDict data = make_tensordict({{{"next", "reward"}, steps.reward},
                                           {{"next", "done"}, steps.done},
                                           {{"next", "terminated"}, steps.terminated}},
                                          {5});
  const Values values{.value = steps.value, .next_value = steps.next_value};
  EXPECT_TRUE(fails(ErrorKind::Key, "state_value", [&] { write_estimate(data); }));
  EXPECT_ANY_THROW(write_estimate(data, {.keys = {.value_target = {"next", "done", "x"}}}, values));
  EXPECT_EQ(key_texts(data).size(), 3);
  write_estimate(data, {.gamma = 0.5, .lmbda = 0.5}, values);
  EXPECT_EQ(numbers_in(data["advantage"]), (Numbers{0.75, -1, 0.25, 1, -1}));
  EXPECT_TRUE(data["state_value"].is_same(steps.value));
}

}  // namespace
}  // namespace tensorgrove::returns
