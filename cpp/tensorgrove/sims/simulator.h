#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

/// The dynamics of many like environments, over raw memory. `vectorised.h` makes them from a model.
namespace tensorgrove::native {

/// A counter-based generator. Its numbers depend only on its key and stream, not on the thread.
class Random {
 public:
  Random(uint64_t key, uint64_t stream) : state_(key + (stream * kStride)) {}

  /// SplitMix64.
  uint64_t bits() {
    uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }
  double uniform(double low, double high) {
    return low + ((high - low) * static_cast<double>(static_cast<int64_t>(bits() >> 11)) * 0x1p-53);
  }
  int64_t below(int64_t count) { return static_cast<int64_t>(((bits() >> 32) * count) >> 32); }

 private:
  static constexpr uint64_t kStride = 0xd1342543de82ef95;
  uint64_t state_;
};

/// The state of all environments. Each has a row of `states`, and an element of the other arrays.
struct Population {
  std::vector<double> states;
  /// The steps of the present episode, and the episodes begun since the seed was set.
  std::vector<int64_t> elapsed;
  std::vector<int64_t> episodes;
  uint64_t seed = 0;
  int64_t max_episode_steps = 0;
  /// How discrete actions are written. Continuous ones are floats, and these are int64.
  bool is_one_hot = true;
};

/// Where outcomes go: to row `environment * stride + step` of each array.
struct Records {
  size_t stride = 1;
  float* next_observation = nullptr;
  float* reward = nullptr;
  bool* done = nullptr;
  bool* terminated = nullptr;
  bool* truncated = nullptr;
  /// Only for `play`.
  float* observation = nullptr;
  void* action = nullptr;
};

/// Some of the environments. With `mask`, which spans all, only those that it picks.
struct Range {
  size_t begin;
  size_t end;
  const bool* mask = nullptr;

  bool has(size_t env) const { return mask == nullptr || mask[env]; }
};

/// Which vector instructions to use, of those that the processor has. Results are the same.
enum class Instructions : uint8_t { Widest, Baseline };

class Simulator {
 public:
  struct Facts {
    size_t state_size;
    std::vector<float> low;
    std::vector<float> high;
    /// The number of discrete actions; or zero, and then the largest magnitude of each component.
    int64_t choices;
    std::vector<float> action_limits;
    int64_t max_episode_steps;
  };

  virtual ~Simulator() = default;
  virtual Facts facts() const = 0;

  // Calls for ranges that do not overlap may run at once.
  /// Writes the observations of the environments that it resets, and no others.
  virtual void reset(Population& population, Range range, float* observation) const = 0;
  /// Writes the random actions that `key` stands for.
  virtual void draw(const Population& population, Range range, uint64_t key,
                    void* action) const = 0;
  /// `actions` has a position, or all components, for each environment.
  virtual void step(Population& population, Range range, const double* actions,
                    const Records& records) const = 0;
  /// Takes the random actions of `keys` in turn, as steps `first` and onwards, and resets what is
  /// done, except after the last step that `records` has room for.
  virtual void play(Population& population, Range range, std::span<const int64_t> keys,
                    size_t first, const Records& records) const = 0;
};

}  // namespace tensorgrove::native
