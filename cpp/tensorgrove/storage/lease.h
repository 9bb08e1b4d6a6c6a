#pragma once

#include <chrono>
#include <thread>

/// Checking whether a file was replaced takes longer than writing a row to its mapping. So the
/// answer is cached for a short time, the lease, and a save returns only once that time has passed
/// since its commit. Any write that follows the save, in any process, therefore checks again.
namespace tensorgrove::storage {

/// In nanoseconds, as are the times below.
inline constexpr int64_t kLease = 250'000;

inline int64_t lease_clock() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Returns when all leases that began before `time` have ended.
inline void wait_for_leases(int64_t time) {
  std::this_thread::sleep_for(std::chrono::nanoseconds(time + kLease - lease_clock()));
}

}  // namespace tensorgrove::storage
