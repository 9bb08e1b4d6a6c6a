#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace tensorgrove::replay {

/// Numbers, with their sum, least or greatest kept up to date. Each node has 16 children, which are
/// two cache lines, and is made anew from them, so that rounding errors do not pile up.
class Tree {
 public:
  enum class Kind : uint8_t { Sum, Min, Max };

  /// `size` leaves that count for nothing.
  explicit Tree(Kind kind, int64_t size = 0);

  /// The value of a leaf that counts for nothing: zero or an infinity.
  double neutral() const;
  double root() const { return root_; }
  /// After writing leaves, call `update`.
  double& operator[](int64_t leaf) { return levels_[0][leaf / kWidth].values[leaf % kWidth]; }
  double operator[](int64_t leaf) const { return levels_[0][leaf / kWidth].values[leaf % kWidth]; }
  void update(std::span<const int64_t> leaves);
  void update_all();
  /// Starts to load what a change of this leaf reads.
  void prefetch(int64_t leaf) const { prefetch(levels_[0][leaf / kWidth]); }

  /// For each mass, the leaf at which the running sum passes it. That is never a leaf of zero. The
  /// root must be positive. The masses are used up.
  void find(std::span<double> masses, std::span<int64_t> leaves) const;

 private:
  static constexpr int64_t kWidth = 16;
  struct alignas(64) Children {
    std::array<double, kWidth> values;
  };
  static void prefetch(const Children& children) {
    __builtin_prefetch(children.values.data());
    __builtin_prefetch(&children.values[kWidth / 2]);
  }
  double combined(const Children& children) const;

  Kind kind_;
  /// The leaves come first, and the children of the root last.
  std::vector<std::vector<Children>> levels_;
  double root_;
  std::vector<int64_t> changed_;
};

}  // namespace tensorgrove::replay
