#pragma once

#include "tensorgrove/batch/batched_env.h"

namespace tensorgrove {

/// The threads on which a batch runs the jobs of members whose steps can be split.
struct BatchThreads {
  /// It includes the caller's.
  size_t count = 1;
  /// Calls its argument, which runs the jobs. A host can release its interpreter's lock here.
  std::function<void(const std::function<void()>&)> around = [](const auto& work) { work(); };
};

/// Makes `env` the batch of `members`, which it runs one after another in this thread, except for
/// what it can give to `threads`.
void attach_serially(BatchedEnv& env, c10::ArrayRef<Ref<Env>> members,
                     std::optional<at::Device> device, std::optional<BatchThreads> threads = {});

/// A batch whose members run one after another. Gradients flow through it.
class SerialEnv : public BatchedEnv {
 public:
  explicit SerialEnv(std::vector<Ref<Env>> members, std::optional<at::Device> device = {});

  const std::vector<Ref<Env>>& members() const { return members_; }
  /// Each member gets the seed that the one before it returned.
  uint64_t set_seed(uint64_t seed) override;
  void close() override;

 private:
  void on_seed(uint64_t seed) override { set_seed(seed); }

  std::vector<Ref<Env>> members_;
};

}  // namespace tensorgrove
