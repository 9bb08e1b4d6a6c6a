#pragma once

#include "tensorgrove/replay/multi_step.h"
#include "tensorgrove/replay/sampler.h"
#include "tensorgrove/replay/slice_sampler.h"
#include "tensorgrove/replay/storage.h"

namespace tensorgrove {

struct ReplayOptions {
  /// For `sample` with no argument.
  std::optional<int64_t> batch_size;
  /// The dimension of time in what `extend` is given. By default the storage's `ndim - 1`.
  std::optional<int64_t> dim_extend;
  /// Whether samples hold "index" and the sampler's other entries. "index" and "priority_weight"
  /// are then not stored.
  bool includes_info = true;
  /// If written rows have this entry, it gives their priorities. It needs `includes_info`.
  Path priority_key = "td_error";
  /// A CPU generator. By default the buffer has its own, which torch's seeds on first use.
  std::optional<at::Generator> generator;
};

/// Keeps the latest steps, and draws batches of them. Threads may use one together. A call that
/// throws changes nothing.
class ReplayBuffer {
 public:
  /// With no sampler, rows are drawn uniformly.
  explicit ReplayBuffer(std::shared_ptr<replay::Storage> storage,
                        std::shared_ptr<replay::Sampler> sampler = {}, ReplayOptions options = {});
  /// A buffer of at most `max_size` rows in memory.
  explicit ReplayBuffer(int64_t max_size, std::shared_ptr<replay::Sampler> sampler = {},
                        ReplayOptions options = {});

  /// The number of rows.
  int64_t size() const { return storage_->size(); }
  const replay::Storage& storage() const { return *storage_; }
  /// The number of batch dimensions that the storage counts rows over.
  int64_t ndim() const { return storage_->options().ndim; }
  int64_t dim_extend() const { return dim_extend_; }
  std::optional<int64_t> batch_size() const;
  bool includes_info() const { return options_.includes_info; }
  /// How many steps were written since it was last emptied.
  int64_t write_count() const;

  /// Copies in one step, without its gradients, and returns the index of its rows.
  Tensor add(const TensorDict& step);
  /// The same for a batch of steps. With lanes, the index lists the rows step after step.
  Tensor extend(const TensorDict& steps);

  struct Sample {
    TensorDict rows;
    /// "index" and the sampler's other entries.
    std::vector<Item> info;
    /// The batch dimensions that the sampler made: two for slices by time, and else one.
    size_t drawn_dims = 1;
  };
  /// A copy of `batch_size` rows. Throws if the buffer is empty.
  TensorDict sample(std::optional<int64_t> batch_size = {});
  /// The same, but the info is beside the rows, whatever the options say.
  Sample sample_with_info(std::optional<int64_t> batch_size = {});
  /// Makes samples n-step transitions.
  void set_multi_step(replay::MultiStepOptions options);
  void set_generator(std::optional<at::Generator> generator);

  /// Sets the priorities of the rows at `index`, from one number for all or some for each. Throws
  /// if the sampler has none, or if one is negative or not finite.
  void update_priority(const Tensor& index, const Tensor& priority);
  /// The same from a sample's "index" and priority key. Does nothing if the sampler has none.
  void update_tensordict_priority(const TensorDict& rows);

  /// The stored rows, indexed with time at `dim_extend`. Integers and slices give views. `keys`,
  /// if any, selects entries.
  TensorDict get(IndexRef where, c10::ArrayRef<Path> keys = {}) const;
  /// Overwrites the entries of those rows that `rows` has.
  void set(IndexRef where, const TensorDict& rows);
  /// Drops all rows and their priorities.
  void empty(bool empties_write_count = true);

  /// A copy of the rows, and of the state of the sampler and the generator.
  TensorDict state();
  /// Takes over a state. The storage must have room for it, in the same order of rows.
  void load_state(const TensorDict& state);
  /// Writes the state to a folder or a ".tdz" archive, all or nothing. `extra` is saved with it.
  void save(const std::filesystem::path& path, const TensorDict& extra = {});
  /// Loads what `save` or TorchRL's `dumps` wrote, and returns `extra`, which may be undefined.
  TensorDict load(const std::filesystem::path& path, bool allow_pickle = false);

 private:
  Tensor write(const char* op, const TensorDict& data, std::optional<int64_t> count);
  c10::ArrayRef<Key> skipped_keys() const;
  const at::Generator& generator();
  TensorDict shared_state();

  std::shared_ptr<replay::Storage> storage_;
  std::shared_ptr<replay::Sampler> sampler_;
  ReplayOptions options_;
  int64_t dim_extend_;
  std::optional<replay::MultiStep> multi_step_;
};

}  // namespace tensorgrove
