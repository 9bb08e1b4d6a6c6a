#pragma once

#include <c10/util/SmallVector.h>

#include <vector>

#include "tensorgrove/core/value.h"

namespace tensorgrove::capture {

class Recording;

/// The parameters that a function can reach: tensors from outside that gradients accumulate in.
class Parameters {
 public:
  /// Adds those of `tensors` that are parameters. Returns whether any of them was new.
  bool add(c10::ArrayRef<Tensor> tensors);
  /// Those that are still alive.
  std::vector<Tensor> all();

 private:
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> known_;
};

/// What a recorded call did with the `grad` of each parameter, which no operator shows. One that it
/// read is a further input of the recording, and one that it set is a further result.
class Gradients {
 public:
  using Tensors = c10::SmallVector<Tensor, 16>;

  /// Notes the gradients as they are before the call.
  explicit Gradients(c10::ArrayRef<Tensor> parameters = {});
  /// Call it after the call. It makes inputs of those that were read, and appends them to `inputs`.
  void finish(Recording& recording, Tensors& inputs);

  /// Whether the same parameters have gradients as then, in the same layout where those are read.
  bool holds() const;
  /// `arguments`, followed by the gradients that are inputs.
  Tensors inputs(c10::ArrayRef<Tensor> arguments) const;
  /// Appends the gradients that the call sets, as they are now. One that is missing is undefined.
  void add_results(std::vector<Value>& results) const;
  /// Takes those off the end of `results` and sets them, and clears what the call cleared.
  void deliver(std::vector<Value>& results) const;

 private:
  enum class Before : uint8_t { Absent, Unused, Input, Same };
  enum class After : uint8_t { Kept, Cleared, Set };
  struct Entry {
    Tensor parameter;
    /// For `Same`, the gradient itself; for `Input`, a tensor of its layout.
    Tensor gradient;
    Before before = Before::Absent;
    After after = After::Kept;
  };

  std::vector<Entry> entries_;
};

}  // namespace tensorgrove::capture
