#include <cmath>
#include <limits>

#include "tensorgrove/sims/mujoco_task.h"

namespace tensorgrove::mujoco {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// The size of a body's rotation in `xmat`, and positions in it.
constexpr size_t kMatrix = 9;
constexpr size_t kXx = 0;
constexpr size_t kXz = 2;
constexpr size_t kZz = 8;

/// A reward that is 1 between two bounds, and falls off with the distance from them.
class Tolerance {
 public:
  enum class Curve : uint8_t { Gaussian, Linear, Quadratic };
  struct Options {
    double low = 0;
    double high = 0;
    /// The distance at which it has fallen to `at_margin`. With none, it falls to 0 at once.
    double margin = 0;
    double at_margin = 0.1;
    Curve curve = Curve::Gaussian;
    /// Whether the original applies it to an array, which NumPy squares in another way.
    bool is_for_array = false;
  };

  Tolerance(const TaskDescription& given, const Options& options)
      : options_(options), exp_(given.function("exp")), scale_(1 - options.at_margin) {
    if (options.low > options.high || options.margin < 0)
      fail(ErrorKind::Value, "the bounds of a reward are invalid");
    if (options.curve == Curve::Quadratic) scale_ = std::sqrt(scale_);
    if (options.curve == Curve::Gaussian)
      scale_ = std::sqrt(-2 * given.function("log")(options.at_margin));
  }

  double operator()(double x) const {
    if (options_.low <= x && x <= options_.high) return 1;
    if (options_.margin == 0) return 0;
    const double distance = x < options_.low ? options_.low - x : x - options_.high;
    const double scaled = distance / options_.margin * scale_;
    if (options_.curve == Curve::Gaussian) return exp_(-0.5 * square(scaled));
    if (!(std::abs(scaled) < 1)) return 0;
    return 1 - (options_.curve == Curve::Linear ? scaled : square(scaled));
  }

 private:
  double square(double x) const { return options_.is_for_array ? x * x : scalar_square(x); }

  Options options_;
  Function exp_;
  double scale_;
};

Tolerance small_control(const TaskDescription& given) {
  return {
      given,
      {.margin = 1, .at_margin = 0, .curve = Tolerance::Curve::Quadratic, .is_for_array = true}};
}

/// 1 from `goal` on, and one half at half of it.
Tolerance fast_enough(const TaskDescription& given, double goal) {
  return {given,
          {.low = goal,
           .high = kInfinity,
           .margin = goal / 2,
           .at_margin = 0.5,
           .curve = Tolerance::Curve::Linear}};
}

Tolerance within(const TaskDescription& given, const std::string& range) {
  return {given, {.low = given.number(range + "_min"), .high = given.number(range + "_max")}};
}

Array sensor(const TaskDescription& given, const std::string& name) {
  return given.array("sensordata").from(given.index(name));
}

template <class Term>
double mean(size_t count, const Term& term) {
  return pairwise_sum<double>(count, term) / static_cast<double>(count);
}

class Cartpole final : public Task {
 public:
  explicit Cartpole(const TaskDescription& given)
      : cart_(given.array("qpos").from(given.index("slider"))),
        qvel_(given.array("qvel")),
        controls_(given.array("ctrl")),
        poles_(given.array("xmat").from(2 * kMatrix)),
        is_sparse_(given.flag("sparse")),
        cart_in_range_(within(given, "cart_range")),
        pole_in_range_(within(given, "angle_cosine_range")),
        centred_(given, {.margin = 2}),
        small_control_(small_control(given)),
        slow_(given, {.margin = 5, .is_for_array = true}) {}

  Result evaluate(const Step& /*step*/) const override {
    return {.reward = is_sparse_ ? sparse_reward() : dense_reward()};
  }
  void observe(std::vector<double>& out) const override {
    out.push_back(cart_[0]);
    for (size_t pole = 0; pole < pole_count(); ++pole)
      out.insert(out.end(), {cosine(pole), poles_[(pole * kMatrix) + kXz]});
    append(out, qvel_);
  }

 private:
  size_t pole_count() const { return poles_.size() / kMatrix; }
  double cosine(size_t pole) const { return poles_[(pole * kMatrix) + kZz]; }

  double sparse_reward() const {
    double reward = cart_in_range_(cart_[0]);
    for (size_t pole = 0; pole < pole_count(); ++pole) reward *= pole_in_range_(cosine(pole));
    return reward;
  }
  double dense_reward() const {
    const double upright = mean(pole_count(), [&](size_t at) { return (cosine(at) + 1) / 2; });
    double slowness = slow_(qvel_[1]);
    for (const double speed : qvel_.from(2)) {
      const double own = slow_(speed);
      if (own < slowness || std::isnan(own)) slowness = own;
    }
    return upright * ((4 + small_control_(controls_[0])) / 5) * ((1 + slowness) / 2) *
           ((1 + centred_(cart_[0])) / 2);
  }

  Array cart_, qvel_, controls_, poles_;
  bool is_sparse_;
  Tolerance cart_in_range_, pole_in_range_, centred_, small_control_, slow_;
};

class Cheetah final : public Task {
 public:
  explicit Cheetah(const TaskDescription& given)
      : qpos_(given.array("qpos")),
        qvel_(given.array("qvel")),
        speed_(sensor(given, "torso_subtreelinvel")),
        running_(given, {.low = given.number("run_speed"),
                         .high = kInfinity,
                         .margin = given.number("run_speed"),
                         .at_margin = 0,
                         .curve = Tolerance::Curve::Linear}) {}

  Result evaluate(const Step& /*step*/) const override { return {.reward = running_(speed_[0])}; }
  void observe(std::vector<double>& out) const override {
    append(out, qpos_.from(1));
    append(out, qvel_);
  }

 private:
  Array qpos_, qvel_, speed_;
  Tolerance running_;
};

class Hopper final : public Task {
 public:
  explicit Hopper(const TaskDescription& given)
      : qpos_(given.array("qpos")),
        qvel_(given.array("qvel")),
        controls_(given.array("ctrl")),
        torso_(given.array("xipos").from(3 * given.index("torso"))),
        foot_(given.array("xipos").from(3 * given.index("foot"))),
        speed_(sensor(given, "torso_subtreelinvel")),
        toe_(sensor(given, "touch_toe")),
        heel_(sensor(given, "touch_heel")),
        log1p_(given.function("log1p")),
        hops_(given.flag("hopping")),
        standing_(given, {.low = given.number("stand_height"), .high = 2}),
        hopping_(fast_enough(given, given.number("hop_speed"))),
        small_control_(small_control(given)) {}

  Result evaluate(const Step& /*step*/) const override {
    const double standing = standing_(torso_[2] - foot_[2]);
    if (hops_) return {.reward = standing * hopping_(speed_[0])};
    const double calm =
        mean(controls_.size(), [&](size_t at) { return small_control_(controls_[at]); });
    return {.reward = standing * ((calm + 4) / 5)};
  }
  void observe(std::vector<double>& out) const override {
    append(out, qpos_.from(1));
    append(out, qvel_);
    out.insert(out.end(), {log1p_(toe_[0]), log1p_(heel_[0])});
  }

 private:
  Array qpos_, qvel_, controls_, torso_, foot_, speed_, toe_, heel_;
  Function log1p_;
  bool hops_;
  Tolerance standing_, hopping_, small_control_;
};

class Walker final : public Task {
 public:
  explicit Walker(const TaskDescription& given)
      : qvel_(given.array("qvel")),
        rotations_(given.array("xmat")),
        torso_(given.array("xpos").from(3 * given.index("torso"))),
        torso_rotation_(rotations_.from(kMatrix * given.index("torso"))),
        speed_(sensor(given, "torso_subtreelinvel")),
        moves_(given.flag("move_speed")),
        standing_(given, {.low = given.number("stand_height"),
                          .high = kInfinity,
                          .margin = given.number("stand_height") / 2}),
        moving_(fast_enough(given, given.number("move_speed"))) {}

  Result evaluate(const Step& /*step*/) const override {
    const double stand = ((3 * standing_(torso_[2])) + ((1 + torso_rotation_[kZz]) / 2)) / 4;
    return {.reward = moves_ ? stand * ((5 * moving_(speed_[0])) + 1) / 6 : stand};
  }
  void observe(std::vector<double>& out) const override {
    for (size_t at = kMatrix; at < rotations_.size(); at += kMatrix)
      out.insert(out.end(), {rotations_[at + kXx], rotations_[at + kXz]});
    out.push_back(torso_[2]);
    append(out, qvel_);
  }

 private:
  Array qvel_, rotations_, torso_, torso_rotation_, speed_;
  bool moves_;
  Tolerance standing_, moving_;
};

}  // namespace

std::unique_ptr<Task> make_dm_control_task(const TaskDescription& description) {
  if (description.name == "cartpole") return std::make_unique<Cartpole>(description);
  if (description.name == "cheetah") return std::make_unique<Cheetah>(description);
  if (description.name == "hopper") return std::make_unique<Hopper>(description);
  if (description.name == "walker") return std::make_unique<Walker>(description);
  return nullptr;
}

}  // namespace tensorgrove::mujoco
