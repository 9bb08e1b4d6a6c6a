#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace tensorgrove::parallel {

/// One end of a shared-memory channel between two processes: a data buffer, and a signal for each
/// direction. The ends alternate: each may touch the data only between its `wait` and its `notify`.
class Channel {
 public:
  enum class End : uint8_t { Parent, Worker };

  /// Maps `file`, which the worker's end must size first. The descriptor may then be closed. With
  /// `spins`, a wait that is likely to be short spins instead of sleeping.
  Channel(End end, int file, size_t data_size, bool spins);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// Aligned to a cache line, and zero at first.
  std::byte* data() const;
  /// Hands the data to the other end. With `has_message`, a message follows on a socket. Send it
  /// after this call, or a full socket would block both ends.
  void notify(bool has_message);
  /// Returns whether the other end called `notify` within `timeout`.
  bool wait(std::chrono::milliseconds timeout);
  /// Whether the other end's latest `notify` announced a message.
  bool has_message() const;

 private:
  struct Signal;

  Signal* signals_;
  size_t size_;
  size_t own_;
  uint32_t seen_ = 0;
  bool may_spin_;
  bool was_quick_ = true;
};

/// Ends this process as soon as the other end of `socket` closes, whatever its threads are doing.
void exit_on_hangup(int socket);

}  // namespace tensorgrove::parallel
