#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numbers>

/// Numbers for several environments at once. Every lane is rounded as a lone double would be, so
/// results do not depend on the instructions that the processor has.
namespace tensorgrove::native {

inline constexpr size_t kLanes = 4;

// The copy constructors are written out so that these types are always passed in memory. In
// registers, code compiled for different instructions would disagree about how.
// NOLINTBEGIN(modernize-use-equals-default)

struct alignas(kLanes * sizeof(int64_t)) LaneFlags {
  using Raw [[gnu::vector_size(kLanes * sizeof(int64_t))]] = int64_t;

  LaneFlags() : raw{} {}
  explicit LaneFlags(const Raw& value) : raw(value) {}
  LaneFlags(const LaneFlags& other) : raw(other.raw) {}
  LaneFlags& operator=(const LaneFlags&) = default;

  bool operator[](size_t lane) const { return raw[lane] != 0; }
  friend LaneFlags operator|(const LaneFlags& a, const LaneFlags& b) {
    return LaneFlags(a.raw | b.raw);
  }
  friend LaneFlags operator&(const LaneFlags& a, const LaneFlags& b) {
    return LaneFlags(a.raw & b.raw);
  }

  Raw raw;
};

struct alignas(kLanes * sizeof(double)) Lanes {
  using Raw [[gnu::vector_size(kLanes * sizeof(double))]] = double;

  Lanes(double value = 0) : raw{value, value, value, value} {}
  explicit Lanes(const Raw& value) : raw(value) {}
  Lanes(const Lanes& other) : raw(other.raw) {}
  Lanes& operator=(const Lanes&) = default;

  double operator[](size_t lane) const { return raw[lane]; }
  Lanes operator-() const { return Lanes(-raw); }
  Lanes& operator+=(const Lanes& other) { return *this = *this + other; }
  friend Lanes operator+(const Lanes& a, const Lanes& b) { return Lanes(a.raw + b.raw); }
  friend Lanes operator-(const Lanes& a, const Lanes& b) { return Lanes(a.raw - b.raw); }
  friend Lanes operator*(const Lanes& a, const Lanes& b) { return Lanes(a.raw * b.raw); }
  friend Lanes operator/(const Lanes& a, const Lanes& b) { return Lanes(a.raw / b.raw); }
  friend LaneFlags operator<(const Lanes& a, const Lanes& b) { return LaneFlags(a.raw < b.raw); }
  friend LaneFlags operator<=(const Lanes& a, const Lanes& b) { return LaneFlags(a.raw <= b.raw); }
  friend LaneFlags operator>(const Lanes& a, const Lanes& b) { return b < a; }
  friend LaneFlags operator>=(const Lanes& a, const Lanes& b) { return b <= a; }

  Raw raw;
};

// NOLINTEND(modernize-use-equals-default)

/// The conditional operator. Both sides are computed.
inline Lanes where(const LaneFlags& flags, const Lanes& yes, const Lanes& no) {
  using Bits = LaneFlags::Raw;
  return Lanes(reinterpret_cast<Lanes::Raw>((reinterpret_cast<Bits>(yes.raw) & flags.raw) |
                                            (reinterpret_cast<Bits>(no.raw) & ~flags.raw)));
}

inline Lanes abs(const Lanes& x) { return where(x < 0, -x, x); }

inline Lanes clamp(const Lanes& x, double low, double high) {
  return where(x < low, low, where(x > high, high, x));
}

/// The nearest whole number, for magnitudes below 2^51.
inline Lanes round(const Lanes& x) {
  constexpr double kNoFraction = 0x1.8p52;
  return (x + kNoFraction) - kNoFraction;
}

/// The same angle between -pi and pi.
inline Lanes wrapped(const Lanes& angle) {
  constexpr double kTurn = 2 * std::numbers::pi;
  return angle - (round(angle * (1 / kTurn)) * kTurn);
}

struct SineAndCosine {
  Lanes sine;
  Lanes cosine;
};

/// Within 1e-13 for angles up to a million.
inline SineAndCosine sincos(const Lanes& angle) {
  // A quarter turn in two parts, of which the first is short enough to be multiplied exactly.
  const Lanes quarters = round(angle * (2 / std::numbers::pi));
  const Lanes rest = (angle - (quarters * 0x1.921fb54p0)) - (quarters * 0x1.10b4611a62633p-30);
  const Lanes square = rest * rest;
  static constexpr auto kTaylor = [] {
    std::array<double, 16> terms{1};
    for (size_t n = 1; n < terms.size(); ++n) terms[n] = terms[n - 1] / (n % 2 == 0 ? -1.0 * n : n);
    return terms;
  }();
  Lanes sine = kTaylor[15];
  Lanes cosine = kTaylor[14];
#pragma GCC unroll 8
  for (int n = 12; n >= 0; n -= 2) {
    sine = (sine * square) + kTaylor[n + 1];
    cosine = (cosine * square) + kTaylor[n];
  }
  sine = sine * rest;
  // From -2 to 2.
  const Lanes quadrant = quarters - (round(quarters * 0.25) * 4);
  const LaneFlags is_opposite = abs(quadrant) > 1.5;
  const LaneFlags is_near = abs(quadrant) < 0.5;
  return {.sine = where(is_near, sine, where(is_opposite, -sine, quadrant * cosine)),
          .cosine = where(is_near, cosine, where(is_opposite, -cosine, -quadrant * sine))};
}

inline Lanes sin(const Lanes& angle) { return sincos(angle).sine; }
inline Lanes cos(const Lanes& angle) { return sincos(angle).cosine; }

}  // namespace tensorgrove::native
