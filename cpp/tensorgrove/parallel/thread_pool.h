#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace tensorgrove::parallel {

/// Threads that sleep between jobs. They start when first needed, and again in a forked child.
///
/// Waking a thread takes as long as a small job, so one that waits stays awake for a moment first.
class ThreadPool {
 public:
  /// `size` counts the caller's thread.
  explicit ThreadPool(size_t size);
  ~ThreadPool();

  size_t size() const { return size_; }
  /// Calls `work` once for each number below `count`, and then throws if one of the calls did.
  /// One job at a time.
  void run(size_t count, const std::function<void(size_t)>& work);

 private:
  class Threads;

  void forget_if_forked();

  size_t size_;
  std::unique_ptr<Threads> threads_;
};

}  // namespace tensorgrove::parallel
