#pragma once

#include "tensorgrove/capture/cache.h"
#include "tensorgrove/capture/modes.h"

namespace tensorgrove {

/// A function whose ATen calls are recorded once and then replayed, with the same results to the
/// bit. Copies share their recordings.
///
/// As for a CUDA graph, the function must do nothing but call operators, and depend on nothing but
/// its arguments and on tensors that stay where they are, such as weights. It may branch on their
/// values. Its first replays are checked against it, and throw if they differ. It may call
/// `backward` and update parameters. Calls whose inputs or results need gradients, or a device
/// other than the CPU, run the function itself.
class Captured {
 public:
  /// From a function of any number of tensors and containers.
  explicit Captured(capture::Function function);
  /// From a function of one container, such as a policy or an `nn::Module`.
  explicit Captured(std::function<TensorDict(const TensorDict&)> function);

  std::vector<Value> operator()(c10::ArrayRef<Value> arguments) const;
  /// For a function that takes and returns one container.
  TensorDict operator()(const TensorDict& input) const;

  /// Why the latest call ran the function itself. Empty if it was replayed, or is being recorded.
  std::string why_not_captured() const { return cache_->refusal(); }

 private:
  capture::Function function_;
  std::shared_ptr<capture::Cache> cache_;
};

}  // namespace tensorgrove
