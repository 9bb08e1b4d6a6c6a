#pragma once

#include <ATen/core/Generator.h>

#include "tensorgrove/ops/walk.h"
#include "tensorgrove/replay/priorities.h"

/// The ways to choose rows. Given the same generator, the uniform samplers draw what TorchRL's do.
namespace tensorgrove::replay {

/// The rows that a sampler chose.
struct Draw {
  Tensor positions;
  /// For slices: how many rows of each are not padding.
  std::vector<int64_t> lengths;
  /// For a prioritised sampler: the importance weight of each row.
  Tensor weights;
};

/// A sampler serves one storage, and is called with its lock held.
class Sampler {
 public:
  Sampler() = default;
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  virtual ~Sampler() = default;

  /// Chooses `batch_size` rows of a ring that is not empty. If it throws, it has drawn nothing.
  virtual Draw sample(const Ring& ring, int64_t batch_size, const at::Generator& generator) = 0;
  /// The entries that describe a draw, such as "index". `rows` are the drawn rows.
  virtual std::vector<Item> describe(const Ring& ring, const Draw& draw,
                                     const TensorDict& rows) const;
  /// Whether the last draw ended a pass over the rows.
  virtual bool ran_out() const { return false; }
  /// Null unless the sampler is prioritised.
  Priorities* priorities() { return priorities_ ? &*priorities_ : nullptr; }

  virtual TensorDict state(const Ring& ring);
  /// Checks a state for `size` rows, and returns the function that takes it over once the ring
  /// holds them. With the state of another kind of sampler, this one starts afresh.
  virtual std::function<void(const Ring&)> loader(const TensorDict& state, int64_t size);

  /// Throws if the sampler already serves another storage.
  void serve(int64_t storage_id);

 protected:
  explicit Sampler(PriorityOptions options) : priorities_(std::in_place, std::move(options)) {}

 private:
  std::optional<Priorities> priorities_;
  int64_t served_ = 0;
};

/// Draws each row with the same probability, with replacement.
class RandomSampler final : public Sampler {
 public:
  Draw sample(const Ring& ring, int64_t batch_size, const at::Generator& generator) override;
};

struct PassOptions {
  /// Whether a pass leaves out its last rows if they are fewer than a batch.
  bool drop_last = false;
  bool shuffle = true;
};

/// Passes over the rows, and draws each once in a pass. A change in their number starts a new one.
class SamplerWithoutReplacement final : public Sampler {
 public:
  explicit SamplerWithoutReplacement(PassOptions options = {}) : options_(options) {}

  Draw sample(const Ring& ring, int64_t batch_size, const at::Generator& generator) override;
  bool ran_out() const override { return ran_out_; }
  TensorDict state(const Ring& ring) override;
  std::function<void(const Ring&)> loader(const TensorDict& state, int64_t size) override;

 private:
  void start_pass(const Ring& ring, const at::Generator& generator);
  bool is_in_pass(const Ring& ring) const;

  PassOptions options_;
  /// The rows of this pass, of which `drawn_` are used.
  Tensor order_;
  int64_t drawn_ = 0;
  int64_t size_ = 0;
  int64_t epoch_ = 0;
  std::atomic<bool> ran_out_ = false;
};

/// Draws rows in proportion to their priorities, and gives each a "priority_weight".
class PrioritizedSampler final : public Sampler {
 public:
  explicit PrioritizedSampler(PriorityOptions options) : Sampler(std::move(options)) {}
  Draw sample(const Ring& ring, int64_t batch_size, const at::Generator& generator) override;
};

/// Sets the entries of `info` in `rows`. If each row is itself a batch, they repeat along it. A
/// tensorclass has no fields for them, and is left as it is.
void include_info(const TensorDict& rows, c10::ArrayRef<Item> info, size_t drawn_dims);

/// Fills `out` as `torch.randint(end)` and `torch.rand` would.
void draw_integers(const at::Generator& generator, int64_t end, std::span<int64_t> out);
void draw_fractions(const at::Generator& generator, std::span<float> out);
/// Fills `out` with leaves of a tree of sums, each in proportion to its value.
void draw_leaves(const at::Generator& generator, const Tree& masses, std::span<int64_t> out);

}  // namespace tensorgrove::replay
