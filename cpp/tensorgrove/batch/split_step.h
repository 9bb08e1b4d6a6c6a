#pragma once

#include <memory>

#include "tensorgrove/core/node.h"

namespace tensorgrove::batch {

/// The costly part of one environment's step, which any thread can run without the interpreter.
class StepJob {
 public:
  StepJob() = default;
  StepJob(const StepJob&) = delete;
  StepJob& operator=(const StepJob&) = delete;
  virtual ~StepJob() = default;

  /// The state that it changes. Jobs with the same one must not run at once.
  virtual const void* state() const = 0;
  /// A failure is kept for the step to report.
  virtual void run() = 0;
  /// Forgets the job and what is left of its result. Only the thread that began it may call this.
  virtual void abandon() = 0;
};

/// A second base for Dynamics whose steps can be split, so that a batch can run them on threads.
class SplitStep {
 public:
  /// Starts a step on `input`, or returns null and does nothing. Once the job has run, the
  /// environment's next step uses its result.
  virtual std::shared_ptr<StepJob> begin_step(const TensorDict& input) = 0;

 protected:
  ~SplitStep() = default;
};

}  // namespace tensorgrove::batch
