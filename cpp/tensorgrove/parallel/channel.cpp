#include "tensorgrove/parallel/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>
#endif

#include <atomic>
#include <system_error>
#include <thread>
#include <utility>

namespace tensorgrove::parallel {
namespace {

using Clock = std::chrono::steady_clock;

/// A few times the cost of sleeping on a futex and being woken.
constexpr std::chrono::microseconds kLongestSpin(100);

[[noreturn]] void fail_system(const char* what) {
  throw std::system_error(errno, std::generic_category(), what);
}

// `std::atomic::wait` would not do, since it works only within a process.
#ifdef __linux__
void sleep_while(std::atomic<uint32_t>& word, uint32_t value, std::chrono::nanoseconds timeout) {
  const timespec span{.tv_sec = timeout.count() / std::nano::den,
                      .tv_nsec = timeout.count() % std::nano::den};
  syscall(SYS_futex, &word, FUTEX_WAIT, value, &span, nullptr, 0);
}

void wake(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}
#else
void sleep_while(std::atomic<uint32_t>& word, uint32_t value, std::chrono::nanoseconds timeout) {
  const auto deadline = Clock::now() + timeout;
  while (word == value && Clock::now() < deadline) std::this_thread::sleep_for(kLongestSpin);
}

void wake(std::atomic<uint32_t>& /*word*/) {}
#endif

}  // namespace

struct alignas(64) Channel::Signal {
  std::atomic<uint32_t> count;
  std::atomic<bool> has_sleeper;
  bool has_message;
};

Channel::Channel(End end, int file, size_t data_size, bool spins)
    : size_((2 * sizeof(Signal)) + data_size), own_(end == End::Parent ? 0 : 1), may_spin_(spins) {
  if (end == End::Worker && ftruncate(file, static_cast<off_t>(size_)) != 0)
    fail_system("cannot size a worker's shared memory");
  struct stat status{};
  if (fstat(file, &status) != 0 || std::cmp_not_equal(status.st_size, size_))
    throw std::runtime_error("a worker's shared memory does not have the size that its specs need");
  void* memory = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) fail_system("cannot map a worker's shared memory");
  signals_ = static_cast<Signal*>(memory);
}

Channel::~Channel() { munmap(signals_, size_); }

std::byte* Channel::data() const { return reinterpret_cast<std::byte*>(signals_ + 2); }

void Channel::notify(bool has_message) {
  Signal& signal = signals_[own_];
  signal.has_message = has_message;
  // Sequentially consistent, as in `wait`: either we see the sleeper, or it sees the new count.
  ++signal.count;
  if (signal.has_sleeper) wake(signal.count);
}

bool Channel::wait(std::chrono::milliseconds timeout) {
  Signal& signal = signals_[1 - own_];
  const auto start = Clock::now();
  // Yielding, since the process that we wait for may need this very core.
  while (may_spin_ && was_quick_ && signal.count == seen_ && Clock::now() - start < kLongestSpin)
    std::this_thread::yield();
  if (signal.count == seen_) {
    signal.has_sleeper = true;
    if (signal.count == seen_) sleep_while(signal.count, seen_, timeout);
    signal.has_sleeper = false;
  }
  was_quick_ = Clock::now() - start < 2 * kLongestSpin;
  if (signal.count == seen_) return false;
  ++seen_;
  return true;
}

bool Channel::has_message() const { return signals_[1 - own_].has_message; }

void exit_on_hangup(int socket) {
  const int own = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  if (own < 0) fail_system("cannot watch the parent process");
  // PR_SET_PDEATHSIG would fire when the thread that started us ends, though its process lives on.
  std::thread([own] {
    pollfd watched{.fd = own, .events = POLLHUP};
    while (poll(&watched, 1, -1) <= 0) {
    }
    _exit(1);
  }).detach();
}

}  // namespace tensorgrove::parallel
