#pragma once

#include <deque>

#include "tensorgrove/batch/batched_env.h"
#include "tensorgrove/parallel/channel.h"

/// The two sides of a batch whose sub-environments run in other processes. Blocks are in shared
/// memory. The host language starts the processes and sends payloads as messages over a socket.
namespace tensorgrove::batch {

/// Waits for the other end of a channel, letting the host's other threads run. False if time is up.
using Waiter = bool (*)(parallel::Channel& channel);

/// The parent's side.
class SharedMemoryExecutor : public Executor {
 public:
  /// Each worker has `per_worker` sub-environments (the last may have fewer) and maps one of
  /// `files`.
  SharedMemoryExecutor(std::span<EnvSpecs> specs, size_t per_worker, c10::ArrayRef<int> files,
                       bool spins, Waiter wait);

  bool is_local() const override { return false; }
  /// Waits for and discards the answers that were still due after an error or an interruption.
  void drain() override;
  void run(std::span<Payload> payloads) override;

  /// For any request: tells the worker that a message follows, and waits until it has answered.
  void notify_message(size_t worker) { notify(worker, /*has_message=*/true); }
  void await(size_t worker);

 protected:
  /// Serialises the payloads, calls `notify_message` and sends them.
  virtual void send(size_t worker, std::span<const Payload> payloads) = 0;
  /// Reads a worker's message into the extras of its payloads. Throws the error that it reports.
  virtual void receive(size_t worker, std::span<Payload> payloads) = 0;
  virtual void discard(size_t worker) = 0;
  /// Called now and then in a long wait. Throws if a worker has died.
  virtual void check_workers() = 0;

 private:
  void notify(size_t worker, bool has_message);

  size_t per_worker_;
  Waiter wait_;
  std::deque<parallel::Channel> channels_;
  /// Whether each worker has a request whose answer has not been taken.
  std::vector<bool> is_busy_;
};

/// A worker's side.
class SharedMemoryWorker {
 public:
  /// `first` is the number of its first member in the batch.
  SharedMemoryWorker(c10::ArrayRef<Ref<Env>> envs, size_t first, int file, bool spins, Waiter wait);

  /// Answers requests until one needs a message. Returns the payloads whose extras must go to the
  /// parent, or nothing if a message from it is waiting.
  std::optional<std::vector<Payload>> serve();
  /// Does what the blocks say.
  void run(std::span<Payload> payloads);
  /// Tells the parent that the request is done, and that a message follows.
  void notify_message() { channel_.notify(/*has_message=*/true); }
  size_t size() const { return members_.size(); }
  /// The number of the member that ran last, and so of one that threw.
  size_t latest() const { return latest_; }

 private:
  std::vector<BlockLayout> layouts_;
  parallel::Channel channel_;
  Waiter wait_;
  std::vector<SubEnv> members_;
  size_t first_;
  size_t latest_;
};

}  // namespace tensorgrove::batch
