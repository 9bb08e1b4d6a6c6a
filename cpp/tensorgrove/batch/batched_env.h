#pragma once

#include <atomic>

#include "tensorgrove/batch/member.h"

namespace tensorgrove {
namespace batch {

/// Whatever runs the members of a batch, and owns their frames.
class Crew {
 public:
  explicit Crew(std::span<EnvSpecs> specs);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  virtual ~Crew() = default;

  /// Whether members can be given any value at no cost. If not, frames have room for extras.
  virtual bool is_local() const = 0;
  /// Returns once the frames may be written.
  virtual void settle() {}
  /// Has each member do what its frame says.
  virtual void run(std::span<Errand> errands) = 0;
  virtual void visit(Visitor /*visitor*/) const {}

  std::vector<FrameLayout> layouts;
  std::vector<std::byte*> frames;
  std::atomic<bool> is_in_use = false;
};

}  // namespace batch

/// Several environments as one, with a leading batch dimension. If their specs differ in keys or
/// shapes, or have sizes that vary, its data are lazy stacks.
class BatchedEnv : public Env {
 public:
  /// Makes this the batch of the crew's members, which have the given specs and one batch size.
  void employ(std::shared_ptr<batch::Crew> crew, std::span<EnvSpecs> specs,
              std::optional<at::Device> device);
  /// Closes this environment, and lets go of its crew.
  void close() override;

  bool skips_rows() const override { return true; }
  bool returns_fresh_tensors() const override { return true; }
  void visit(Visitor visitor) const override;

 protected:
  TensorDict on_reset(const TensorDict& input, const ResetOptions& options) override;
  TensorDict on_step(const TensorDict& input) override;
  /// What one member gets of the arguments of a reset.
  virtual Object arguments_for(size_t /*member*/, const Object& arguments) { return arguments; }

 private:
  /// Runs `head` on the members that `rows` picks, or on all.
  TensorDict exchange(const batch::Head& head, const Tensor& rows, const TensorDict& input,
                      const Object& arguments);
  void scatter(batch::Crew& crew, const TensorDict& input, bool steps,
               std::span<batch::Errand> errands) const;
  TensorDict gather(const batch::Crew& crew, bool steps, std::span<batch::Errand> errands) const;

  std::shared_ptr<batch::Crew> crew_;
  std::vector<EnvSpecs> member_specs_;
  bool is_uniform_ = true;
  bool is_lazy_ = false;
};

}  // namespace tensorgrove
