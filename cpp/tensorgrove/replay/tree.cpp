#include "tensorgrove/replay/tree.h"

#include <algorithm>
#include <functional>
#include <limits>

namespace tensorgrove::replay {
namespace {

/// Combines halves, which compiles to vector instructions and rounds less than a running sum.
template <size_t kSize, class Combine>
double fold(const std::array<double, kSize>& values, Combine combine) {
  if constexpr (kSize == 1) {
    return values[0];
  } else {
    std::array<double, kSize / 2> halved{};
    for (size_t i = 0; i < kSize / 2; ++i) halved[i] = combine(values[i], values[i + (kSize / 2)]);
    return fold(halved, combine);
  }
}

}  // namespace

Tree::Tree(Kind kind, int64_t size) : kind_(kind), root_(neutral()) {
  Children blank{};
  blank.values.fill(neutral());
  while (levels_.empty() || size > 1) {
    size = std::max<int64_t>((size + kWidth - 1) / kWidth, 1);
    levels_.emplace_back(size, blank);
  }
}

double Tree::neutral() const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (kind_ == Kind::Sum) return 0;
  return kind_ == Kind::Min ? kInfinity : -kInfinity;
}

double Tree::combined(const Children& children) const {
  if (kind_ == Kind::Sum) return fold(children.values, std::plus());
  if (kind_ == Kind::Min)
    return fold(children.values, [](double a, double b) { return std::min(a, b); });
  return fold(children.values, [](double a, double b) { return std::max(a, b); });
}

void Tree::update(std::span<const int64_t> leaves) {
  if (leaves.size() > levels_[0].size()) return update_all();
  changed_.assign(leaves.begin(), leaves.end());
  // A level at a time, so that the cache misses of different leaves overlap.
  for (size_t level = 0; level + 1 < levels_.size(); ++level) {
    size_t count = 0;
    for (const int64_t child : changed_) {
      const int64_t node = child / kWidth;
      const double value = combined(levels_[level][node]);
      double& kept = levels_[level + 1][node / kWidth].values[node % kWidth];
      changed_[count] = node;
      count += kept != value ? 1 : 0;
      kept = value;
    }
    changed_.resize(count);
  }
  root_ = combined(levels_.back()[0]);
}

void Tree::update_all() {
  for (size_t level = 0; level + 1 < levels_.size(); ++level) {
    for (size_t node = 0; node < levels_[level].size(); ++node)
      levels_[level + 1][node / kWidth].values[node % kWidth] = combined(levels_[level][node]);
  }
  root_ = combined(levels_.back()[0]);
}

void Tree::find(std::span<double> masses, std::span<int64_t> leaves) const {
  std::ranges::fill(leaves, 0);
  for (size_t level = levels_.size(); level-- > 0;) {
    for (size_t i = 0; i < leaves.size(); ++i) {
      const std::array<double, kWidth>& children = levels_[level][leaves[i]].values;
      std::array<double, kWidth + 1> before;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      before[0] = 0;
      int64_t child = 0;
#pragma GCC unroll 16
      for (int64_t at = 0; at < kWidth; ++at) {
        before[at + 1] = before[at] + children[at];
        child += before[at + 1] <= masses[i] ? 1 : 0;
      }
      if (child == kWidth) [[unlikely]] {
        // Rounding took the mass past the end.
        for (child = kWidth - 1; child > 0 && children[child] <= 0;) --child;
      }
      masses[i] -= before[child];
      leaves[i] = (leaves[i] * kWidth) + child;
      if (level > 0) prefetch(levels_[level - 1][leaves[i]]);
    }
  }
}

}  // namespace tensorgrove::replay
