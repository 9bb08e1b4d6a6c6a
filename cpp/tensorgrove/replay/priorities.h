#pragma once

#include <functional>

#include "tensorgrove/replay/ring.h"
#include "tensorgrove/replay/tree.h"

namespace tensorgrove::replay {

struct PriorityOptions {
  /// A row is drawn in proportion to its mass, `(priority + eps) ** alpha`.
  double alpha = 0;
  /// A drawn row has the weight `(mass / least mass) ** -beta`.
  double beta = 0;
  double eps = 1e-8;
  /// Of the weights.
  at::ScalarType dtype = at::kFloat;
  /// How several numbers for one row become its priority: "max", "min", "mean", "median" or "sum".
  std::string reduction = "max";
  /// New rows get the greatest priority among the stored rows, and not the greatest ever given.
  bool max_within_buffer = false;
};

/// A priority for each row of a ring. Only alpha and beta may be used without the storage's lock.
class Priorities {
 public:
  explicit Priorities(PriorityOptions options);

  double alpha() const { return alpha_; }
  double beta() const { return beta_; }
  double eps() const { return options_.eps; }
  void set_alpha(double alpha);
  void set_beta(double beta);
  /// The priority that a new row gets.
  double default_priority() const;

  /// One priority for each of `count` rows, from one number for all or some for each. Throws if one
  /// is negative or not finite.
  Tensor checked(const char* op, const Tensor& given, c10::IntArrayRef rows) const;
  /// Gives the rows that were written since the last call the default priority.
  void catch_up(const Ring& ring);
  /// Sets checked priorities. If a position repeats, its last priority holds.
  void set(std::span<const int64_t> positions, std::span<const double> priorities);

  const Tree& masses() const { return masses_; }
  /// The importance weights of the rows at `positions`.
  Tensor weights(const Tensor& positions) const;
  /// The rows whose masses changed since the last call. Nothing if all may have.
  std::optional<std::vector<int64_t>> take_changes();

  /// Call `catch_up` first.
  TensorDict state(const Ring& ring) const;
  /// Checks the state of `size` rows, and returns the function that takes it over.
  std::function<void(const Ring&)> loader(const TensorDict& state, int64_t size);

 private:
  void reset(const Ring& ring, std::span<const double> priorities);

  PriorityOptions options_;
  std::atomic<double> alpha_;
  std::atomic<double> beta_;
  std::vector<double> priorities_;
  Tree masses_{Tree::Kind::Sum};
  Tree least_{Tree::Kind::Min};
  Tree greatest_{Tree::Kind::Max};
  double greatest_given_ = 1;
  std::optional<std::vector<int64_t>> changes_;
  int64_t epoch_ = 0;
  int64_t steps_seen_ = 0;
};

}  // namespace tensorgrove::replay
