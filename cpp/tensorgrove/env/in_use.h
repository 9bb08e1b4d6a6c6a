#pragma once

#include <atomic>

#include "tensorgrove/core/error.h"

namespace tensorgrove {

/// Holds `flag` while it lives. It guards an environment that lets other code run in mid-step.
class InUse {
 public:
  explicit InUse(std::atomic<bool>& flag) : flag_(flag) {
    if (flag_.exchange(true))
      fail(ErrorKind::Runtime, "the environment is in mid-step. Use it from one thread at a time.");
  }
  InUse(const InUse&) = delete;
  InUse& operator=(const InUse&) = delete;
  ~InUse() { flag_ = false; }

 private:
  std::atomic<bool>& flag_;
};

}  // namespace tensorgrove
