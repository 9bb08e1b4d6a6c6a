#pragma once

#include <chrono>
#include <thread>

/// Asking the system whether a file was replaced takes longer than writing a row to its mapping. So
/// the answer is trusted for a short time, its lease, and a saver returns only when that time has
/// passed since its commit. Whatever follows a save, in any process, then asks again.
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
