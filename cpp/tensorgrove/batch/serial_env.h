#pragma once

#include "tensorgrove/batch/batched_env.h"

namespace tensorgrove {

/// Makes `env` the batch of `members`, which it runs one after another in this thread.
void attach_serially(BatchedEnv& env, c10::ArrayRef<Ref<Env>> members,
                     std::optional<at::Device> device);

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
