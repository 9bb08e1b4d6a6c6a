#include "tensorgrove/sims/classic_control.h"

#include <limits>

#include "tensorgrove/sims/vectorised.h"

namespace tensorgrove::native {
namespace {

constexpr double kPi = std::numbers::pi;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

using Action = std::array<Lanes, 1>;

template <size_t Size>
constexpr std::array<float, Size> negated(std::array<float, Size> bounds) {
  for (float& bound : bounds) bound = -bound;
  return bounds;
}

std::array<double, 4> near_zero(Random& random, double limit) {
  std::array<double, 4> state{};
  for (double& value : state) value = random.uniform(-limit, limit);
  return state;
}

/// Barto, Sutton and Anderson (1983), by Euler's method.
struct CartPole {
  static constexpr int64_t kMaxEpisodeSteps = 500;
  static constexpr int64_t kChoices = 2;
  static constexpr double kTrack = 2.4;
  static constexpr double kTilt = kPi / 15;
  static constexpr std::array<float, 4> kHigh{2 * kTrack, kInfinity, 2 * kTilt, kInfinity};
  static constexpr auto kLow = negated(kHigh);
  using State = std::array<Lanes, 4>;

  static auto start(Random& random) { return near_zero(random, 0.05); }

  static Feedback advance(State& state, const Action& action) {
    constexpr double kGravity = 9.8;
    constexpr double kHalfLength = 0.5;
    constexpr double kMass = 1.1;
    constexpr double kPoleShare = 0.1 / kMass;
    constexpr double kForce = 10;
    constexpr double kTick = 0.02;
    auto& [position, speed, angle, spin] = state;
    const auto [sine, cosine] = sincos(angle);
    const Lanes push = (((2 * action[0]) - 1) * (kForce / kMass)) +
                       (kPoleShare * kHalfLength * spin * spin * sine);
    const Lanes turn = ((kGravity * sine) - (cosine * push)) /
                       (kHalfLength * ((4.0 / 3) - (kPoleShare * cosine * cosine)));
    position += kTick * speed;
    speed += kTick * (push - (kPoleShare * kHalfLength * turn * cosine));
    angle += kTick * spin;
    spin += kTick * turn;
    return {.reward = 1, .terminated = (abs(position) > kTrack) | (abs(angle) > kTilt)};
  }

  static State observe(const State& state) { return state; }
};

/// A rod of unit mass and length, whose angle is zero when it stands up.
struct Pendulum {
  static constexpr int64_t kMaxEpisodeSteps = 200;
  static constexpr std::array<float, 1> kActionLimits{2};
  static constexpr std::array<float, 3> kHigh{1, 1, 8};
  static constexpr auto kLow = negated(kHigh);
  using State = std::array<Lanes, 2>;

  static std::array<double, 2> start(Random& random) {
    return {random.uniform(-kPi, kPi), random.uniform(-1, 1)};
  }

  static Feedback advance(State& state, const Action& action) {
    constexpr double kGravity = 10;
    constexpr double kTick = 0.05;
    auto& [angle, spin] = state;
    const Lanes torque = clamp(action[0], -kActionLimits[0], kActionLimits[0]);
    const Lanes lean = wrapped(angle);
    const Lanes cost = (lean * lean) + (0.1 * spin * spin) + (0.001 * torque * torque);
    spin =
        clamp(spin + (kTick * ((1.5 * kGravity * sin(angle)) + (3 * torque))), kLow[2], kHigh[2]);
    angle += kTick * spin;
    return {.reward = -cost};
  }

  static std::array<Lanes, 3> observe(const State& state) {
    const auto [sine, cosine] = sincos(state[0]);
    return {cosine, sine, state[1]};
  }
};

/// Moore (1990). The two tasks share the hill.
struct Valley {
  static constexpr double kWall = -1.2;
  static constexpr double kEnd = 0.6;
  static constexpr double kTopSpeed = 0.07;
  static constexpr std::array<float, 2> kLow{kWall, -kTopSpeed};
  static constexpr std::array<float, 2> kHigh{kEnd, kTopSpeed};
  using State = std::array<Lanes, 2>;

  static std::array<double, 2> start(Random& random) { return {random.uniform(-0.6, -0.4), 0}; }

  /// Returns whether the car has passed `goal`.
  static LaneFlags drive(State& state, const Lanes& thrust, double goal) {
    auto& [position, speed] = state;
    speed = clamp(speed + (thrust - (0.0025 * cos(3 * position))), -kTopSpeed, kTopSpeed);
    position = clamp(position + speed, kWall, kEnd);
    speed = where((position <= kWall) & (speed < 0), 0, speed);
    return (position >= goal) & (speed >= 0);
  }

  static State observe(const State& state) { return state; }
};

struct MountainCar : Valley {
  static constexpr int64_t kMaxEpisodeSteps = 200;
  static constexpr int64_t kChoices = 3;

  static Feedback advance(State& state, const Action& action) {
    return {.reward = -1, .terminated = drive(state, 0.001 * (action[0] - 1), 0.5)};
  }
};

struct MountainCarContinuous : Valley {
  static constexpr int64_t kMaxEpisodeSteps = 999;
  static constexpr std::array<float, 1> kActionLimits{1};

  static Feedback advance(State& state, const Action& action) {
    const LaneFlags has_arrived = drive(state, 0.0015 * clamp(action[0], -1, 1), 0.45);
    return {.reward = where(has_arrived, 100, 0) - (0.1 * action[0] * action[0]),
            .terminated = has_arrived};
  }
};

/// Sutton and Barto's book (1998): two links of unit mass, length and inertia, by Runge-Kutta.
struct Acrobot {
  static constexpr int64_t kMaxEpisodeSteps = 500;
  static constexpr int64_t kChoices = 3;
  static constexpr std::array<float, 6> kHigh{1, 1, 1, 1, 4 * kPi, 9 * kPi};
  static constexpr auto kLow = negated(kHigh);
  using State = std::array<Lanes, 4>;

  static auto start(Random& random) { return near_zero(random, 0.1); }

  static State rates(const State& state, const Lanes& torque) {
    constexpr double kGravity = 9.8;
    const auto& [shoulder, elbow, shoulder_spin, elbow_spin] = state;
    const auto [sine, cosine] = sincos(elbow);
    const Lanes inertia = 3.5 + cosine;
    const Lanes coupling = 1.25 + (0.5 * cosine);
    const Lanes elbow_load = 0.5 * kGravity * sin(shoulder + elbow);
    const Lanes shoulder_load = (1.5 * kGravity * sin(shoulder)) + elbow_load -
                                (elbow_spin * sine * ((0.5 * elbow_spin) + shoulder_spin));
    const Lanes ratio = coupling / inertia;
    const Lanes elbow_turn = (torque + (ratio * shoulder_load) -
                              (0.5 * shoulder_spin * shoulder_spin * sine) - elbow_load) /
                             (1.25 - (ratio * coupling));
    return {shoulder_spin, elbow_spin, -((coupling * elbow_turn) + shoulder_load) / inertia,
            elbow_turn};
  }

  static Feedback advance(State& state, const Action& action) {
    constexpr double kTick = 0.2;
    // For each stage, how far it looks ahead and how much it counts.
    constexpr std::array<std::array<double, 2>, 4> kStages{{{0, 1}, {0.5, 2}, {0.5, 2}, {1, 1}}};
    State slope;
    State total;
    for (const auto& [ahead, weight] : kStages) {
      State probe = state;
      for (size_t i = 0; i < probe.size(); ++i) probe[i] += ahead * kTick * slope[i];
      slope = rates(probe, action[0] - 1);
      for (size_t i = 0; i < total.size(); ++i) total[i] += weight * slope[i];
    }
    for (size_t i = 0; i < state.size(); ++i) state[i] += kTick / 6 * total[i];
    state = {wrapped(state[0]), wrapped(state[1]), clamp(state[2], -4 * kPi, 4 * kPi),
             clamp(state[3], -9 * kPi, 9 * kPi)};
    const LaneFlags is_up = -cos(state[0]) - cos(state[0] + state[1]) > 1;
    return {.reward = where(is_up, 0, -1), .terminated = is_up};
  }

  static std::array<Lanes, 6> observe(const State& state) {
    const SineAndCosine shoulder = sincos(state[0]);
    const SineAndCosine elbow = sincos(state[1]);
    return {shoulder.cosine, shoulder.sine, elbow.cosine, elbow.sine, state[2], state[3]};
  }
};

template <class Model>
std::unique_ptr<Simulator> make(Instructions instructions) {
  return std::make_unique<Vectorised<Model>>(instructions);
}

struct Task {
  std::string_view name;
  std::unique_ptr<Simulator> (*make)(Instructions);
};

constexpr std::array kTasks{Task{"Acrobot-v1", make<Acrobot>}, Task{"CartPole-v1", make<CartPole>},
                            Task{"MountainCar-v0", make<MountainCar>},
                            Task{"MountainCarContinuous-v0", make<MountainCarContinuous>},
                            Task{"Pendulum-v1", make<Pendulum>}};

}  // namespace

std::vector<std::string_view> classic_control_names() {
  std::vector<std::string_view> names(kTasks.size());
  std::ranges::transform(kTasks, names.begin(), &Task::name);
  return names;
}

std::unique_ptr<Simulator> classic_control(std::string_view name, Instructions instructions) {
  const auto* task = std::ranges::find(kTasks, name, &Task::name);
  return task != kTasks.end() ? task->make(instructions) : nullptr;
}

}  // namespace tensorgrove::native
