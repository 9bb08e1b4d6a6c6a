#include "tensorgrove/parallel/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace tensorgrove::parallel {
namespace {

constexpr auto kAwakeTime = std::chrono::microseconds(200);

/// Waits until `is_met`, which must be safe to call without the lock.
template <class Condition>
void wait(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, Condition is_met) {
  if (is_met()) return;
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + kAwakeTime;
  // It spins for the lock too, which the other thread is about to release.
  while (!(is_met() && lock.try_lock()) && std::chrono::steady_clock::now() < deadline)
    std::this_thread::yield();
  if (!lock.owns_lock()) lock.lock();
  signal.wait(lock, is_met);
}

}  // namespace

class ThreadPool::Threads {
 public:
  ~Threads() {
    {
      const std::scoped_lock lock(mutex_);
      is_stopping_ = true;
    }
    has_work_.notify_all();
    for (std::thread& thread : workers_) thread.join();
  }

  bool is_ours() const { return process_ == getpid(); }

  void run(size_t helpers, size_t count, const std::function<void(size_t)>& work) {
    while (workers_.size() < helpers) workers_.emplace_back([this] { serve(); });
    std::unique_lock lock(mutex_);
    work_ = &work;
    next_ = 0;
    count_ = unfinished_ = count;
    has_work_.notify_all();
    run_tasks(lock);
    wait(is_finished_, lock, [&] { return unfinished_ == 0; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (!is_stopping_) {
      run_tasks(lock);
      wait(has_work_, lock, [&] { return is_stopping_ || next_ < count_; });
    }
  }

  void run_tasks(std::unique_lock<std::mutex>& lock) {
    while (next_ < count_) {
      const size_t task = next_++;
      std::exception_ptr error;
      lock.unlock();
      try {
        (*work_)(task);
      } catch (...) {
        error = std::current_exception();
      }
      lock.lock();
      if (!error_) error_ = std::move(error);
      if (--unfinished_ == 0) is_finished_.notify_one();
    }
  }

  pid_t process_ = getpid();
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable is_finished_;
  const std::function<void(size_t)>* work_ = nullptr;
  // These change only under the lock.
  std::atomic<size_t> next_ = 0;
  std::atomic<size_t> count_ = 0;
  std::atomic<size_t> unfinished_ = 0;
  std::atomic<bool> is_stopping_ = false;
  std::exception_ptr error_;
};

ThreadPool::ThreadPool(size_t size) : size_(size) {}

ThreadPool::~ThreadPool() { forget_if_forked(); }

void ThreadPool::forget_if_forked() {
  // A forked child lacks the threads and cannot trust their mutex, so the old state is leaked.
  if (threads_ && !threads_->is_ours()) std::ignore = threads_.release();
}

void ThreadPool::run(size_t count, const std::function<void(size_t)>& work) {
  if (size_ <= 1 || count <= 1) {
    for (size_t task = 0; task < count; ++task) work(task);
    return;
  }
  forget_if_forked();
  if (!threads_) threads_ = std::make_unique<Threads>();
  threads_->run(std::min(size_, count) - 1, count, work);
}

}  // namespace tensorgrove::parallel
