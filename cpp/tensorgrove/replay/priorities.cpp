#include "tensorgrove/replay/priorities.h"

#include <cmath>

#include "tensorgrove/ops/merge.h"
#include "tensorgrove/replay/state.h"

namespace tensorgrove::replay {
namespace {

double not_negative(const char* name, double value) {
  if (!std::isfinite(value) || value < 0)
    fail(ErrorKind::Value, name, " must be finite and not negative, got ", value);
  return value;
}

void check_priorities(const char* op, std::span<const double> priorities) {
  for (const double priority : priorities) {
    if (std::isnan(priority)) fail(ErrorKind::Value, op, ": a priority is NaN");
    if (priority < 0) fail(ErrorKind::Value, op, ": a priority is negative: ", priority);
    if (std::isinf(priority)) fail(ErrorKind::Value, op, ": a priority is infinite");
  }
}

Tensor reduced(const Tensor& table, const std::string& reduction) {
  if (reduction == "max") return table.amax(1);
  if (reduction == "min") return table.amin(1);
  if (reduction == "mean") return table.mean(1);
  return reduction == "sum" ? table.sum(1) : std::get<0>(table.median(1));
}

}  // namespace

Priorities::Priorities(PriorityOptions options)
    : options_(std::move(options)),
      alpha_(not_negative("alpha", options_.alpha)),
      beta_(not_negative("beta", options_.beta)) {
  not_negative("eps", options_.eps);
  const std::string& name = options_.reduction;
  if (name != "max" && name != "min" && name != "mean" && name != "median" && name != "sum")
    fail(ErrorKind::Value, "reduction must be max, min, mean, median or sum, got ", name);
  if (options_.dtype != at::kFloat && options_.dtype != at::kDouble)
    fail(ErrorKind::Value, "dtype must be float32 or float64, got ", dtype_name(options_.dtype));
}

void Priorities::set_alpha(double alpha) { alpha_ = not_negative("alpha", alpha); }

void Priorities::set_beta(double beta) { beta_ = not_negative("beta", beta); }

double Priorities::default_priority() const {
  if (!options_.max_within_buffer) return greatest_given_;
  return greatest_.root() >= 0 ? greatest_.root() : 1;
}

Tensor Priorities::checked(const char* op, const Tensor& given, c10::IntArrayRef rows) const {
  const int64_t count = c10::multiply_integers(rows);
  if (given.is_complex()) fail(ErrorKind::Type, op, ": a priority is complex");
  Tensor values = readable(op, given, at::kDouble);
  check_priorities(op, items_of<double>(values));
  if (values.numel() == count) return values;
  if (values.numel() == 1) return values.reshape({1}).expand({count}).contiguous();
  if (values.numel() == 0 || !starts_with(values.sym_sizes(), to_shape(rows))) {
    fail(ErrorKind::Value, op, ": the priorities have shape ", given.sizes(),
         ", which does not start with that of the rows, ", rows);
  }
  Tensor each = readable(op, reduced(values.view({count, -1}), options_.reduction), at::kDouble);
  check_priorities(op, items_of<double>(each));
  return each;
}

void Priorities::reset(const Ring& ring, std::span<const double> priorities) {
  std::vector<double> kept(priorities.begin(), priorities.end());
  changes_.reset();
  masses_ = Tree(Tree::Kind::Sum, ring.capacity());
  least_ = Tree(Tree::Kind::Min, ring.capacity());
  if (options_.max_within_buffer) greatest_ = Tree(Tree::Kind::Max, ring.capacity());
  priorities_.assign(ring.capacity(), 0);
  options_.alpha = alpha_;
  set(items_of<int64_t>(Ring{.length = ring.capacity()}.positions(0, std::ssize(kept))), kept);
  epoch_ = ring.epoch;
}

void Priorities::catch_up(const Ring& ring) {
  int64_t steps = std::min(ring.steps_written - steps_seen_, ring.filled);
  if (epoch_ != ring.epoch || std::ssize(priorities_) != ring.capacity()) {
    greatest_given_ = 1;
    reset(ring, {});
    steps = ring.filled;
  }
  steps_seen_ = ring.steps_written;
  if (steps > 0) {
    const Tensor written = ring.newest(steps);
    const std::span<const int64_t> positions = items_of<int64_t>(written);
    if (options_.max_within_buffer) {
      for (const int64_t position : positions) greatest_[position] = greatest_.neutral();
      greatest_.update(positions);
    }
    set(positions, std::vector(positions.size(), default_priority()));
  }
  if (options_.alpha != alpha_) reset(ring, std::span(priorities_).first(ring.size()));
}

void Priorities::set(std::span<const int64_t> positions, std::span<const double> priorities) {
  for (const int64_t position : positions) {
    __builtin_prefetch(&priorities_[position]);
    masses_.prefetch(position);
    least_.prefetch(position);
  }
  double last = -1;
  double mass = 0;
  for (size_t i = 0; i < positions.size(); ++i) {
    const int64_t position = positions[i];
    if (priorities[i] != last) mass = std::pow(priorities[i] + options_.eps, options_.alpha);
    priorities_[position] = last = priorities[i];
    masses_[position] = mass;
    // A row that cannot be drawn must not make all weights zero.
    least_[position] = mass > 0 ? mass : least_.neutral();
    if (options_.max_within_buffer) greatest_[position] = last;
    greatest_given_ = std::max(greatest_given_, last);
  }
  masses_.update(positions);
  least_.update(positions);
  if (options_.max_within_buffer) greatest_.update(positions);
  if (changes_ && changes_->size() + positions.size() > priorities_.size()) changes_.reset();
  if (changes_) changes_->insert(changes_->end(), positions.begin(), positions.end());
}

Tensor Priorities::weights(const Tensor& positions) const {
  const auto made = [&]<class T>(const Array<T>& weights) {
    const double beta = beta_;
    const auto* next = positions.const_data_ptr<int64_t>();
    for (T& weight : weights.items)
      weight = static_cast<T>(std::pow(least_.root() / masses_[*next++], beta));
    return weights.tensor;
  };
  return options_.dtype == at::kFloat ? made(Array<float>(positions.sizes()))
                                      : made(Array<double>(positions.sizes()));
}

std::optional<std::vector<int64_t>> Priorities::take_changes() {
  return std::exchange(changes_, std::vector<int64_t>());
}

TensorDict Priorities::state(const Ring& ring) const {
  const Array<double> priorities({ring.size()});
  std::copy_n(priorities_.begin(), ring.size(), priorities.items.begin());
  return make_tensordict({{"priorities", priorities.tensor},
                          {"max_priority", saved_real(greatest_given_)},
                          {"alpha", saved_real(alpha_)},
                          {"beta", saved_real(beta_)},
                          {"eps", saved_real(options_.eps)}},
                         {});
}

std::function<void(const Ring&)> Priorities::loader(const TensorDict& state, int64_t size) {
  const Tensor priorities = saved_tensor(state, "priorities", at::kDouble, 1);
  if (priorities.numel() != size)
    fail(ErrorKind::Value, "there are ", priorities.numel(), " saved priorities for ", size,
         " rows");
  check_priorities("load", items_of<double>(priorities));
  return
      [this, priorities, greatest = real_in(state, "max_priority"), alpha = real_in(state, "alpha"),
       beta = real_in(state, "beta"), eps = real_in(state, "eps")](const Ring& ring) {
        alpha_ = alpha;
        beta_ = beta;
        options_.eps = eps;
        greatest_given_ = greatest;
        reset(ring, items_of<double>(priorities));
        steps_seen_ = ring.steps_written;
      };
}

}  // namespace tensorgrove::replay
