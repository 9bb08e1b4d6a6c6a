#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace tensorgrove::parallel {

/// One end of the memory that two processes share: room for data, and a bell for each direction.
/// The ends take turns, and each touches the data only in its own.
class Channel {
 public:
  enum class End : uint8_t { Parent, Worker };

  /// Maps `file`, which the worker's end first gives its size. The descriptor may then be closed.
  /// With `spins`, a wait that is likely to be short does not go to sleep.
  Channel(End end, int file, size_t data_size, bool spins);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  /// Aligned to a cache line, and zero at first.
  std::byte* data() const;
  /// Ends this turn. A letter is a message that follows by other means, such as a socket. It must
  /// be sent after the ring, or a full socket would block both ends.
  void ring(bool has_letter);
  /// Returns whether the other end rang within `timeout`.
  bool wait(std::chrono::milliseconds timeout);
  /// Whether the latest ring announced a letter.
  bool has_letter() const;

 private:
  struct Bell;

  Bell* bells_;
  size_t size_;
  size_t own_;
  uint32_t heard_ = 0;
  bool may_spin_;
  bool was_quick_ = true;
};

/// Ends this process as soon as the other end of `socket` is closed, whatever its threads are
/// doing.
void exit_on_hangup(int socket);

}  // namespace tensorgrove::parallel
