#pragma once

#include <filesystem>
#include <mutex>
#include <thread>

#include "tensorgrove/replay/frames.h"

namespace tensorgrove::replay {

struct StorageOptions {
  /// The most rows. With lanes it is rounded up to whole steps.
  int64_t max_size = 0;
  /// The batch dimensions that rows are counted over: time, and then those of the environments.
  int64_t ndim = 1;
  /// None keeps each entry on the device that it first comes from.
  std::optional<at::Device> device = at::Device(at::kCPU);
  /// If not empty, tensors are in mapped files there. Text stays in memory.
  std::filesystem::path folder;
  /// Whether files that are in the folder may be replaced.
  bool exists_ok = false;
  /// The entries whose frames are stored once.
  std::vector<StackedFrames> frames;
};

/// The rows of a replay buffer. It takes their keys, shapes and dtypes from the first write.
/// Several buffers may share one. Only `size` and `options` may be called without a `Lock`.
class Storage {
 public:
  explicit Storage(StorageOptions options);
  /// A full storage, whose rows are `data` itself.
  Storage(const TensorDict& data, int64_t ndim);

  /// Excludes other threads. It waits with the GIL released, so that the two cannot deadlock.
  class Lock {
   public:
    explicit Lock(const Storage& storage);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();

   private:
    const Storage& storage_;
  };

  const StorageOptions& options() const { return options_; }
  /// Differs from that of every other storage.
  int64_t id() const { return id_; }
  const Ring& ring() const { return ring_; }
  /// The number of rows that hold data.
  int64_t size() const { return size_; }
  /// How many steps were written since it was last emptied.
  int64_t write_count() const { return write_count_; }

  /// Writes steps at the cursor, over the oldest ones. Throws, and changes nothing, if they have
  /// another structure than the first.
  void append(const char* op, const Steps& steps);
  /// Replaces the slots in `rows`, which were taken from the ring, by their stacks of frames.
  void unpack_frames(const TensorDict& rows) const;
  /// The rows that hold data, with time at `time_dim`, indexed. As for a tensordict, integers and
  /// slices give views, but stacks of frames are copies. `keys`, if any, selects entries.
  TensorDict get(IndexRef where, int64_t time_dim = 0, c10::ArrayRef<Path> keys = {}) const;
  /// Overwrites the entries of those rows that `rows` has.
  void set(IndexRef where, int64_t time_dim, const TensorDict& rows);
  /// Drops all rows. The memory and the structure stay.
  void clear(bool clears_write_count = true);

  /// The rows and counters, as docs/formats.md lists them. It shares the storage's memory.
  TensorDict state() const;
  /// The number of rows in such a state.
  int64_t size_of(const TensorDict& state) const;
  /// Copies a state in. Throws, and changes nothing, if it is damaged or does not fit.
  void load_state(const TensorDict& state, c10::ArrayRef<Key> skipped = {});

 private:
  TensorDict filled_rows(int64_t time_dim) const;
  Ring shaped_for(const char* op, const Steps& steps) const;
  TensorDict allocate(const char* op, const Ring& ring, const Steps& steps) const;
  TensorDict packed(const char* op, const TensorDict& data, int64_t rows, int64_t capacity);
  void write(const char* op, int64_t first, Steps steps);
  void check_own_process(const char* op) const;
  void claim_steps(const Ring& ring, int64_t end);
  void recount_frames();

  int64_t id_;
  StorageOptions options_;
  Ring ring_;
  std::vector<FramePool> pools_;
  std::atomic<int64_t> size_ = 0;
  int64_t write_count_ = 0;
  /// The steps of mapped files that have their room on the disk.
  int64_t claimed_ = 0;
  int process_ = 0;
  mutable std::mutex mutex_;
  mutable std::atomic<std::thread::id> holder_;
};

}  // namespace tensorgrove::replay
