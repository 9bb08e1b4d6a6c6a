#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensorgrove/core/error.h"

/// The observations, rewards and endings of MuJoCo tasks. MuJoCo's layouts differ between its
/// versions, so no header of it is included: the caller gives the addresses of its arrays.
namespace tensorgrove::mujoco {

/// An array of mjData or mjModel, flattened. Indices are checked, since users bring own models.
class Array {
 public:
  explicit Array(std::span<double> values) : values_(values) {}

  size_t size() const { return values_.size(); }
  double& operator[](size_t at) const {
    if (at >= size()) fail(ErrorKind::Index, "the model is too small for the task");
    return values_[at];
  }
  /// All but the first `count` values.
  Array from(size_t count) const { return Array(values_.subspan(std::min(count, size()))); }
  auto begin() const { return values_.begin(); }
  auto end() const { return values_.end(); }

 private:
  std::span<double> values_;
};

using Function = std::function<double(double)>;

/// What a task is made from, by the names that MuJoCo and the simulator's own task use.
struct TaskDescription {
  /// Such as "Hopper-v5", or "walker" for a domain of DM Control.
  std::string name;
  /// Weights, options, and the two ends of each range as "NAME_min" and "NAME_max".
  std::map<std::string, double> settings;
  std::map<std::string, std::span<double>> arrays;
  /// "exp", "sin" and so on. NumPy's round differently from the C library's on some processors.
  std::map<std::string, Function> functions;

  // These throw if there is no such item.
  double number(const std::string& key) const;
  bool flag(const std::string& key) const { return number(key) != 0; }
  size_t index(const std::string& key) const { return static_cast<size_t>(number(key)); }
  Array array(const std::string& key) const;
  Function function(const std::string& key) const;
};

/// A task reads the arrays that it was made from, and never writes to them. It does its arithmetic
/// in the order and the precision of the original, so that the results have the same bits.
class Task {
 public:
  /// What is known of a step beside the arrays.
  struct Step {
    std::span<const double> action;
    /// The value of `position` before the step.
    double start = 0;
    double seconds = 0;
  };
  struct Result {
    double reward = 0;
    bool terminated = false;
  };

  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  /// How far forward the body is, if the reward depends on how that changes.
  virtual double position() const { return 0; }
  virtual Result evaluate(const Step& step) const = 0;
  /// Appends the observation.
  virtual void observe(std::vector<double>& out) const = 0;
};

// Each returns null if the name is not one of that library's.
std::unique_ptr<Task> make_gymnasium_task(const TaskDescription& description);
std::unique_ptr<Task> make_dm_control_task(const TaskDescription& description);

inline void append(std::vector<double>& out, Array values) {
  out.insert(out.end(), values.begin(), values.end());
}

/// `x ** 2` for a NumPy scalar. That calls `pow`, whose result is not always that of `x * x`.
double scalar_square(double x);

/// The sum of `term(first)` and the `count - 1` terms after it, added in the order of `numpy.sum`.
template <class Number, class Term>
Number pairwise_sum(size_t count, const Term& term, size_t first = 0) {
  constexpr size_t kLanes = 8;
  constexpr size_t kBlock = 128;
  if (count > kBlock) {
    const size_t half = count / 2 / kLanes * kLanes;
    return pairwise_sum<Number>(half, term, first) +
           pairwise_sum<Number>(count - half, term, first + half);
  }
  std::array<Number, kLanes> lane{};
  size_t at = 0;
  for (; at < count - (count % kLanes); ++at) lane[at % kLanes] += term(first + at);
  Number total =
      ((lane[0] + lane[1]) + (lane[2] + lane[3])) + ((lane[4] + lane[5]) + (lane[6] + lane[7]));
  for (; at < count; ++at) total += term(first + at);
  return total;
}

}  // namespace tensorgrove::mujoco
