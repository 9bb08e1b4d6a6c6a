#include <algorithm>
#include <cmath>

#include "tensorgrove/sims/mujoco_task.h"

namespace tensorgrove::mujoco {
namespace {

/// The numbers that a body has in `cvel` and `cfrc_ext`, and in `cinert`.
constexpr size_t kSpatial = 6;
constexpr size_t kInertia = 10;

struct Range {
  double low, high;

  bool surrounds(double x) const { return low < x && x < high; }
  bool contains(double x) const { return low <= x && x <= high; }
  /// NaN stays NaN, as in `numpy.clip`.
  double clip(double x) const { return std::min(std::max(x, low), high); }
};

constexpr Range kVelocityRange{-10, 10};

Range range_of(const TaskDescription& given, const std::string& name) {
  return {given.number(name + "_min"), given.number(name + "_max")};
}

void append_clipped(std::vector<double>& out, Array values, Range range) {
  for (const double value : values) out.push_back(range.clip(value));
}

bool is_finite(Array values) {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

double sum_of_squares(Array values) {
  return pairwise_sum<double>(values.size(), [&](size_t at) { return values[at] * values[at]; });
}

class GymnasiumTask : public Task {
 public:
  explicit GymnasiumTask(const TaskDescription& given)
      : is_v4_(given.name.ends_with("-v4")),
        qpos_(given.array("qpos")),
        qvel_(given.array("qvel")) {}

  void observe(std::vector<double>& out) const override {
    append(out, qpos_);
    append(out, qvel_);
  }

 protected:
  bool is_v4_;
  Array qpos_, qvel_;
};

/// A body that is rewarded for its speed. As it stands it is HalfCheetah, or Swimmer.
class Runner : public GymnasiumTask {
 public:
  /// The first `planar` positions say where it is on the ground, and may be left unobserved.
  Runner(const TaskDescription& given, size_t planar)
      : GymnasiumTask(given),
        observed_(
            qpos_.from(given.flag("exclude_current_positions_from_observation") ? planar : 0)),
        control_weight_(given.number("ctrl_cost_weight")),
        forward_weight_(given.name == "Ant-v4" ? 1 : given.number("forward_reward_weight")),
        has_float_cost_(given.flag("ctrl_cost_is_float32")) {}

  double position() const override { return qpos_[0]; }
  Result evaluate(const Step& step) const override {
    return {.reward = forward_reward(step) - cost(step)};
  }
  void observe(std::vector<double>& out) const override {
    append(out, observed_);
    append(out, qvel_);
  }

 protected:
  double forward_reward(const Step& step) const {
    return forward_weight_ * ((position() - step.start) / step.seconds);
  }
  /// Actions are float32, and so is their sum. The type of the weight decides that of the product.
  virtual double cost(const Step& step) const {
    const auto effort = pairwise_sum<float>(step.action.size(), [&](size_t at) {
      const auto value = static_cast<float>(step.action[at]);
      return value * value;
    });
    return has_float_cost_ ? static_cast<float>(control_weight_) * effort
                           : control_weight_ * effort;
  }

  Array observed_;
  double control_weight_;

 private:
  double forward_weight_;
  bool has_float_cost_;
};

/// A runner that is also rewarded for not having fallen.
class UprightRunner : public Runner {
 public:
  UprightRunner(const TaskDescription& given, size_t planar)
      : Runner(given, planar),
        heights_(range_of(given, "healthy_z_range")),
        healthy_reward_(given.number("healthy_reward")),
        ends_on_fall_(given.flag("terminate_when_unhealthy")) {}

  Result evaluate(const Step& step) const final {
    const bool healthy = is_healthy();
    // Version 4 pays for the step of the fall too.
    const double bonus = (healthy || (is_v4_ && ends_on_fall_) ? 1.0 : 0.0) * healthy_reward_;
    return {.reward = (forward_reward(step) + bonus) - cost(step),
            .terminated = !healthy && ends_on_fall_};
  }

 protected:
  virtual bool is_healthy() const = 0;

  Range heights_;

 private:
  double healthy_reward_;
  bool ends_on_fall_;
};

class Walker2d : public UprightRunner {
 public:
  explicit Walker2d(const TaskDescription& given)
      : UprightRunner(given, 1), angles_(range_of(given, "healthy_angle_range")) {}

  void observe(std::vector<double>& out) const override {
    append(out, observed_);
    append_clipped(out, qvel_, kVelocityRange);
  }

 protected:
  bool is_healthy() const override {
    const double angle = qpos_[2];
    return heights_.surrounds(qpos_[1]) && angles_.surrounds(angle);
  }

 private:
  Range angles_;
};

class Hopper final : public Walker2d {
 public:
  explicit Hopper(const TaskDescription& given)
      : Walker2d(given), states_(range_of(given, "healthy_state_range")) {}

 private:
  bool is_healthy() const override {
    const auto is_inside = [&](double value) { return states_.surrounds(value); };
    return Walker2d::is_healthy() && std::ranges::all_of(qpos_.from(2), is_inside) &&
           std::ranges::all_of(qvel_, is_inside);
  }

  Range states_;
};

class Ant final : public UprightRunner {
 public:
  explicit Ant(const TaskDescription& given)
      : UprightRunner(given, 2),
        body_(given.array("xpos").from(3 * given.index("main_body"))),
        forces_(given.array("cfrc_ext")),
        force_range_(range_of(given, "contact_force_range")),
        contact_weight_(given.number("contact_cost_weight")),
        observes_forces_(
            given.flag(is_v4_ ? "use_contact_forces" : "include_cfrc_ext_in_observation")) {}

  double position() const override { return body_[0]; }
  void observe(std::vector<double>& out) const override {
    Runner::observe(out);
    if (observes_forces_) append_clipped(out, forces_.from(is_v4_ ? 0 : kSpatial), force_range_);
  }

 private:
  bool is_healthy() const override {
    return heights_.contains(qpos_[2]) && is_finite(qpos_) && is_finite(qvel_);
  }
  double cost(const Step& step) const override {
    if (is_v4_ && !observes_forces_) return Runner::cost(step);
    const auto contact = pairwise_sum<double>(forces_.size(), [&](size_t at) {
      const double force = force_range_.clip(forces_[at]);
      return force * force;
    });
    return Runner::cost(step) + (contact_weight_ * contact);
  }

  Array body_, forces_;
  Range force_range_;
  double contact_weight_;
  bool observes_forces_;
};

class Humanoid final : public UprightRunner {
 public:
  explicit Humanoid(const TaskDescription& given)
      : UprightRunner(given, 2),
        masses_(given.array("body_mass")),
        centres_(given.array("xipos")),
        controls_(given.array("ctrl")),
        forces_(given.array("cfrc_ext")) {
    // Version 5 leaves out the world's body and the free joint, whose values are all zero.
    for (const auto& [name, zeros] : {std::pair<std::string, size_t>("cinert", kInertia),
                                      {"cvel", kSpatial},
                                      {"qfrc_actuator", kSpatial},
                                      {"cfrc_ext", kSpatial}}) {
      if (is_v4_ || given.flag("include_" + name + "_in_observation"))
        extras_.push_back(given.array(name).from(is_v4_ ? 0 : zeros));
    }
    if (is_v4_) return;
    contact_weight_ = given.number("contact_cost_weight");
    contact_range_ = range_of(given, "contact_cost_range");
  }

  /// That of the centre of mass.
  double position() const override {
    double moment = 0;
    for (size_t body = 0; body < masses_.size(); ++body)
      moment += masses_[body] * centres_[3 * body];
    return moment / pairwise_sum<double>(masses_.size(), [&](size_t at) { return masses_[at]; });
  }
  void observe(std::vector<double>& out) const override {
    Runner::observe(out);
    for (const Array& extra : extras_) append(out, extra);
  }

 private:
  bool is_healthy() const override { return heights_.surrounds(qpos_[2]); }
  double cost(const Step& /*step*/) const override {
    const double control = control_weight_ * sum_of_squares(controls_);
    if (is_v4_) return control;
    return control + contact_range_.clip(contact_weight_ * sum_of_squares(forces_));
  }

  Array masses_, centres_, controls_, forces_;
  std::vector<Array> extras_;
  double contact_weight_ = 0;
  Range contact_range_{};
};

class InvertedPendulum final : public GymnasiumTask {
 public:
  using GymnasiumTask::GymnasiumTask;

  Result evaluate(const Step& /*step*/) const override {
    const bool has_fallen = std::abs(qpos_[1]) > 0.2 || !is_finite(qpos_) || !is_finite(qvel_);
    return {.reward = is_v4_ || !has_fallen ? 1.0 : 0.0, .terminated = has_fallen};
  }
};

class InvertedDoublePendulum final : public GymnasiumTask {
 public:
  explicit InvertedDoublePendulum(const TaskDescription& given)
      : GymnasiumTask(given),
        tip_(given.array("site_xpos")),
        constraints_(given.array("qfrc_constraint")),
        sin_(given.function("sin")),
        cos_(given.function("cos")),
        healthy_reward_(is_v4_ ? 10 : given.number("healthy_reward")) {}

  Result evaluate(const Step& /*step*/) const override {
    const bool has_fallen = tip_[2] <= 1;
    const double distance = (0.01 * scalar_square(tip_[0])) + scalar_square(tip_[2] - 2);
    const double speed = (1e-3 * scalar_square(qvel_[1])) + (5e-3 * scalar_square(qvel_[2]));
    const double bonus = healthy_reward_ * (is_v4_ || !has_fallen ? 1 : 0);
    return {.reward = bonus - distance - speed, .terminated = has_fallen};
  }
  void observe(std::vector<double>& out) const override {
    out.push_back(qpos_[0]);
    for (const double angle : qpos_.from(1)) out.push_back(sin_(angle));
    for (const double angle : qpos_.from(1)) out.push_back(cos_(angle));
    append_clipped(out, qvel_, kVelocityRange);
    for (size_t at = 0; at < (is_v4_ ? constraints_.size() : 1); ++at)
      out.push_back(kVelocityRange.clip(constraints_[at]));
  }

 private:
  Array tip_, constraints_;
  Function sin_, cos_;
  double healthy_reward_;
};

}  // namespace

std::unique_ptr<Task> make_gymnasium_task(const TaskDescription& description) {
  const auto is = [&](const std::string& name) {
    return description.name == name + "-v4" || description.name == name + "-v5";
  };
  if (is("HalfCheetah")) return std::make_unique<Runner>(description, 1);
  if (is("Swimmer")) return std::make_unique<Runner>(description, 2);
  if (is("Walker2d")) return std::make_unique<Walker2d>(description);
  if (is("Hopper")) return std::make_unique<Hopper>(description);
  if (is("Ant")) return std::make_unique<Ant>(description);
  if (is("Humanoid")) return std::make_unique<Humanoid>(description);
  if (is("InvertedPendulum")) return std::make_unique<InvertedPendulum>(description);
  if (is("InvertedDoublePendulum")) return std::make_unique<InvertedDoublePendulum>(description);
  return nullptr;
}

}  // namespace tensorgrove::mujoco
