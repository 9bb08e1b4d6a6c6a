#pragma once

#include <algorithm>

#include "tensorgrove/sims/lanes.h"
#include "tensorgrove/sims/simulator.h"

namespace tensorgrove::native {

struct Feedback {
  Lanes reward;
  LaneFlags terminated;
};

/// The simulator of a model, which is a struct of equations with these static members:
///
///     kMaxEpisodeSteps             when an episode is truncated
///     kLow, kHigh                  std::array<float, N>: the bounds of an observation
///     kChoices, or kActionLimits   the number of actions, or std::array<float, M> of magnitudes
///     State                        std::array<Lanes, S>
///     start(Random&)               std::array<double, S>: one environment's first state
///     advance(State&, action)      Feedback; the action is std::array<Lanes, M>, or one position
///     observe(const State&)        std::array<Lanes, N>
template <class Model>
class Vectorised final : public Simulator {
 public:
  explicit Vectorised(Instructions instructions = Instructions::Widest)
      : instructions_(instructions) {}

  Facts facts() const override {
    Facts facts{.state_size = kStateSize,
                .low = {Model::kLow.begin(), Model::kLow.end()},
                .high = {Model::kHigh.begin(), Model::kHigh.end()},
                .max_episode_steps = Model::kMaxEpisodeSteps};
    if constexpr (kIsDiscrete) {
      facts.choices = Model::kChoices;
    } else {
      facts.action_limits.assign(Model::kActionLimits.begin(), Model::kActionLimits.end());
    }
    return facts;
  }

  void reset(Population& population, Range range, float* observation) const override {
    // Few rows end in any one step, so those are gathered into tiles.
    run([&] {
      Tile tile{};
      std::array<size_t, kTileSize> envs{};
      for (size_t next = range.begin; next < range.end;) {
        for (tile.size = 0; tile.size < kTileSize && next < range.end; ++next) {
          envs[tile.size] = next;
          tile.size += range.has(next) ? 1 : 0;
        }
        for (size_t at = 0; at < tile.size; ++at) restart(population, tile, at, envs[at]);
        tile.observe();
        for (size_t at = 0; at < tile.size; ++at) {
          tile.write_observation(at, observation, envs[at]);
          tile.write_state(at, population.states.data(), envs[at]);
        }
      }
    });
  }

  void draw(const Population& population, Range range, uint64_t key, void* action) const override {
    for (size_t env = range.begin; env < range.end; ++env)
      draw_one(key, env, population.is_one_hot, action, env);
  }

  void step(Population& population, Range range, const double* actions,
            const Records& given) const override {
    if (range.mask == nullptr) clear_flags(given, range.begin, range.end - range.begin);
    for_each_tile(population, range, [&](Tile& tile) {
      const Records records = given;
      for (size_t at = 0; at < tile.size; ++at)
        put(tile.actions, at, actions + ((tile.first + at) * kActionSize));
      tile.advance();
      for (size_t at = 0; at < tile.size; ++at) {
        if (!range.has(tile.first + at)) continue;
        if (range.mask != nullptr) clear_flags(records, tile.first + at, 1);
        record(population, tile, at, records, tile.first + at);
      }
    });
  }

  void play(Population& population, Range range, std::span<const int64_t> keys, size_t first,
            const Records& given) const override {
    // A tile plays all its steps before the next starts, so that it writes few streams of memory.
    for_each_tile(population, range, [&](Tile& tile) {
      const Records records = given;
      const bool is_one_hot = population.is_one_hot;
      for (size_t at = 0; at < tile.size; ++at)
        clear_flags(records, ((tile.first + at) * records.stride) + first, keys.size());
      tile.observe();
      for (size_t step = first; step < first + keys.size(); ++step) {
        for (size_t at = 0; at < tile.size; ++at) {
          const size_t row = ((tile.first + at) * records.stride) + step;
          if ((step + at) % 4 == 0 && step + kRowsAhead < records.stride)
            prefetch(records, is_one_hot, row + kRowsAhead);
          tile.write_observation(at, records.observation, row);
          put(tile.actions, at,
              draw_one(keys[step - first], tile.first + at, is_one_hot, records.action, row)
                  .data());
        }
        tile.advance();
        bool has_restarted = false;
        for (size_t at = 0; at < tile.size; ++at) {
          const size_t row = ((tile.first + at) * records.stride) + step;
          if (!record(population, tile, at, records, row) || step + 1 == records.stride) continue;
          restart(population, tile, at, tile.first + at);
          has_restarted = true;
        }
        if (has_restarted) tile.observe();
      }
    });
  }

 private:
  static constexpr bool kIsDiscrete = requires { Model::kChoices; };
  static constexpr size_t kStateSize = std::tuple_size_v<typename Model::State>;
  static constexpr size_t kObservationSize = Model::kLow.size();
  static constexpr size_t kActionSize = [] {
    if constexpr (kIsDiscrete) {
      return size_t{1};
    } else {
      return Model::kActionLimits.size();
    }
  }();
  /// Enough vectors that one's arithmetic hides the latency of another's.
  static constexpr size_t kVectors = 4;
  static constexpr size_t kTileSize = kVectors * kLanes;
  static constexpr size_t kRowsAhead = 8;

  template <size_t Size>
  using Columns = std::array<std::array<Lanes, Size>, kVectors>;

  /// The environments that are worked on together.
  struct Tile {
    size_t first;
    size_t size;
    Columns<kStateSize> states;
    Columns<kActionSize> actions;
    Columns<kObservationSize> observations;
    std::array<Feedback, kVectors> feedback;

    size_t vectors() const { return (size + kLanes - 1) / kLanes; }

    void observe() {
      for (size_t at = 0; at < vectors(); ++at) observations[at] = Model::observe(states[at]);
    }

    void advance() {
      for (size_t at = 0; at < vectors(); ++at)
        feedback[at] = Model::advance(states[at], actions[at]);
      observe();
    }

    void write_observation(size_t at, float* all, size_t row) const {
#pragma GCC unroll 8
      for (size_t i = 0; i < kObservationSize; ++i)
        all[(row * kObservationSize) + i] =
            static_cast<float>(observations[at / kLanes][i][at % kLanes]);
    }

    void write_state(size_t at, double* all, size_t row) const {
#pragma GCC unroll 8
      for (size_t i = 0; i < kStateSize; ++i)
        all[(row * kStateSize) + i] = states[at / kLanes][i][at % kLanes];
    }
  };

  template <size_t Size>
  static void put(Columns<Size>& columns, size_t at, const double* values) {
#pragma GCC unroll 8
    for (size_t i = 0; i < Size; ++i) columns[at / kLanes][i].raw[at % kLanes] = values[i];
  }

  static void restart(Population& population, Tile& tile, size_t at, size_t env) {
    Random random(Random(Random(population.seed, 0).bits(), env).bits(),
                  population.episodes[env]++);
    put(tile.states, at, Model::start(random).data());
    population.elapsed[env] = 0;
  }

  static std::array<double, kActionSize> draw_one(uint64_t key, size_t env, bool is_one_hot,
                                                  void* all, size_t row) {
    Random random(key, env);
    std::array<double, kActionSize> action{};
    if constexpr (kIsDiscrete) {
      const int64_t choice = random.below(Model::kChoices);
      auto* out = static_cast<int64_t*>(all);
      if (is_one_hot) {
        for (int64_t i = 0; i < Model::kChoices; ++i)
          out[(row * Model::kChoices) + i] = i == choice ? 1 : 0;
      } else {
        out[row] = choice;
      }
      action[0] = static_cast<double>(choice);
    } else {
      for (size_t i = 0; i < kActionSize; ++i) {
        const float limit = Model::kActionLimits[i];
        action[i] = static_cast<float*>(all)[(row * kActionSize) + i] =
            static_cast<float>(random.uniform(-limit, limit));
      }
    }
    return action;
  }

  /// A tile writes more streams than the processor can follow by itself. Unless this is inlined
  /// first, GCC drops the call as one with no effect.
  [[gnu::always_inline]] static void prefetch(const Records& records, bool is_one_hot, size_t row) {
    size_t action_bytes = kActionSize * sizeof(float);
    if constexpr (kIsDiscrete) action_bytes = (is_one_hot ? Model::kChoices : 1) * sizeof(int64_t);
    __builtin_prefetch(records.observation + (row * kObservationSize), 1);
    __builtin_prefetch(records.next_observation + (row * kObservationSize), 1);
    __builtin_prefetch(static_cast<std::byte*>(records.action) + (row * action_bytes), 1);
    __builtin_prefetch(records.reward + row, 1);
  }

  static void clear_flags(const Records& records, size_t row, size_t count) {
    std::fill_n(records.done + row, count, false);
    std::fill_n(records.terminated + row, count, false);
    std::fill_n(records.truncated + row, count, false);
  }

  /// Counts a step and writes its outcome over cleared flags. Returns whether the episode is over.
  static bool record(Population& population, const Tile& tile, size_t at, const Records& records,
                     size_t row) {
    const Feedback& feedback = tile.feedback[at / kLanes];
    const bool terminated = feedback.terminated[at % kLanes];
    const bool truncated = ++population.elapsed[tile.first + at] >= population.max_episode_steps;
    tile.write_observation(at, records.next_observation, row);
    records.reward[row] = static_cast<float>(feedback.reward[at % kLanes]);
    if (!terminated && !truncated) return false;
    records.terminated[row] = terminated;
    records.truncated[row] = truncated;
    records.done[row] = true;
    return true;
  }

  template <class Work>
  void for_each_tile(Population& population, Range range, Work work) const {
    run([&] {
      Tile tile{};
      double* states = population.states.data();
      for (size_t first = range.begin; first < range.end; first += kTileSize) {
        tile.first = first;
        tile.size = std::min(kTileSize, range.end - first);
        for (size_t at = 0; at < tile.size; ++at)
          put(tile.states, at, states + ((first + at) * kStateSize));
        work(tile);
        for (size_t at = 0; at < tile.size; ++at) {
          if (range.has(first + at)) tile.write_state(at, states, first + at);
        }
      }
    });
  }

  /// Calls `loop`, compiled for the chosen instructions.
  template <class Loop>
  void run(const Loop& loop) const {
#ifdef __x86_64__
    if (instructions_ == Instructions::Widest && __builtin_cpu_supports("avx2"))
      return with_avx2(loop);
#endif
    inlined(loop);
  }

  template <class Loop>
  [[gnu::flatten]] static void inlined(const Loop& loop) {
    loop();
  }

#ifdef __x86_64__
  template <class Loop>
  [[gnu::flatten, gnu::target("avx2")]] static void with_avx2(const Loop& loop) {
    loop();
  }
#endif

  Instructions instructions_;
};

}  // namespace tensorgrove::native
