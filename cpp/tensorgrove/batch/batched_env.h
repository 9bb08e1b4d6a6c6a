#pragma once

#include <atomic>

#include "tensorgrove/batch/sub_env.h"

namespace tensorgrove {
namespace batch {

/// Runs the sub-environments of a batch, and owns their blocks.
class Executor {
 public:
  explicit Executor(std::span<EnvSpecs> specs);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  virtual ~Executor() = default;

  /// Whether they run in this process. If not, blocks have room for inline tensors.
  virtual bool is_local() const = 0;
  /// Waits until no sub-environment is using its block.
  virtual void drain() {}
  /// Has each sub-environment do what its block says.
  virtual void run(std::span<Payload> payloads) = 0;
  virtual void visit(Visitor /*visitor*/) const {}

  std::vector<BlockLayout> layouts;
  std::vector<std::byte*> blocks;
  std::atomic<bool> is_in_use = false;
};

}  // namespace batch

/// Several environments as one, with a leading batch dimension. If their specs differ in keys or
/// shapes, or have sizes that vary, its data are lazy stacks.
class BatchedEnv : public Env {
 public:
  /// Makes this the batch of the executor's sub-environments, which have the given specs and one
  /// batch size.
  void attach(std::shared_ptr<batch::Executor> executor, std::span<EnvSpecs> specs,
              std::optional<at::Device> device);
  /// Closes this environment, and lets go of its executor.
  void close() override;

  bool skips_rows() const override { return true; }
  bool returns_fresh_tensors() const override { return true; }
  void visit(Visitor visitor) const override;

 protected:
  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) override;
  TensorDict on_step(const TensorDict& input) override;
  /// What one member gets of the arguments of a reset.
  virtual Object arguments_for(size_t /*member*/, const Object& arguments) { return arguments; }
  bool has_dynamics() override { return executor_ && is_uniform_ && !is_lazy_; }
  std::unique_ptr<Dynamics> make_dynamics() override;

 private:
  class BatchDynamics;
  /// For each output field, the slot that it goes to, or null if it must be absent.
  using Targets = c10::ArrayRef<const Slot*>;

  /// Runs the command in `header` on the sub-environments that `rows` picks, or on all. If their
  /// outputs fit `targets` they are written there, and the result is undefined.
  TensorDict exchange(const batch::BlockHeader& header, const Tensor& rows, const TensorDict& input,
                      const Object& arguments, Targets targets = {});
  void scatter(batch::Executor& executor, const TensorDict& input, bool steps,
               std::span<batch::Payload> payloads) const;
  TensorDict gather(const batch::Executor& executor, bool steps, std::span<batch::Payload> payloads,
                    Targets targets) const;

  std::shared_ptr<batch::Executor> executor_;
  std::vector<EnvSpecs> member_specs_;
  bool is_uniform_ = true;
  bool is_lazy_ = false;
};

}  // namespace tensorgrove
