// Every test starts from the same random state, so that none passes or fails by chance.

#include <ATen/CPUGeneratorImpl.h>
#include <gtest/gtest.h>

namespace {

class Seeder final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override {
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    generator.set_current_seed(0);
  }
};

class Seeded final : public testing::Environment {
  void SetUp() override { testing::UnitTest::GetInstance()->listeners().Append(new Seeder); }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): GoogleTest registers all things so
[[maybe_unused]] const auto* const kSeeded = testing::AddGlobalTestEnvironment(new Seeded);

}  // namespace
