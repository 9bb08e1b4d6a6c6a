#pragma once

#include <deque>

#include "tensorgrove/batch/batched_env.h"
#include "tensorgrove/parallel/channel.h"

/// The two sides of a batch whose members run in other processes. Frames are in shared memory. The
/// host language starts the processes and carries the letters, which hold all that frames cannot.
namespace tensorgrove::batch {

/// Waits for the other end of a channel, letting the host's other threads run. False if time is up.
using Waiter = bool (*)(parallel::Channel& channel);

/// The parent's side.
class RemoteCrew : public Crew {
 public:
  /// Each worker has `per_worker` members, but perhaps the last, and one of `files` to map.
  RemoteCrew(std::span<EnvSpecs> specs, size_t per_worker, c10::ArrayRef<int> files, bool spins,
             Waiter wait);

  bool is_local() const override { return false; }
  /// Waits out, and drops, the answers that an error or an interruption left behind.
  void settle() override;
  void run(std::span<Errand> errands) override;

  /// For any request by letter: announces it, and waits until the answer can be read.
  void announce(size_t worker) { ring(worker, /*has_letter=*/true); }
  void await(size_t worker);

 protected:
  /// Writes a letter, announces it and sends it.
  virtual void send(size_t worker, std::span<const Errand> errands) = 0;
  /// Reads a worker's letter into the rests of its errands. Throws the error that it reports.
  virtual void receive(size_t worker, std::span<Errand> errands) = 0;
  virtual void discard(size_t worker) = 0;
  /// Called now and then in a long wait. Throws if a worker has died.
  virtual void check_workers() = 0;

 private:
  void ring(size_t worker, bool has_letter);

  size_t per_worker_;
  Waiter wait_;
  std::deque<parallel::Channel> channels_;
  /// Whether each worker has a request whose answer has not been taken.
  std::vector<bool> is_busy_;
};

/// A worker's side.
class Station {
 public:
  /// `first` is the number of its first member in the batch.
  Station(c10::ArrayRef<Ref<Env>> envs, size_t first, int file, bool spins, Waiter wait);

  /// Answers requests until one needs a letter. Returns the errands whose rests must go to the
  /// parent, or nothing if a letter from it is waiting.
  std::optional<std::vector<Errand>> serve();
  /// Does what the frames say.
  void run(std::span<Errand> errands);
  /// Ends the turn, with a letter to follow.
  void announce() { channel_.notify(/*has_message=*/true); }
  size_t size() const { return members_.size(); }
  /// The number of the member that ran last, and so of one that threw.
  size_t latest() const { return latest_; }

 private:
  std::vector<FrameLayout> layouts_;
  parallel::Channel channel_;
  Waiter wait_;
  std::vector<Member> members_;
  size_t first_;
  size_t latest_;
};

}  // namespace tensorgrove::batch
