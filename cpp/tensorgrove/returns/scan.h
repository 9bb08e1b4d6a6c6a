#pragma once

#include "tensorgrove/core/aten.h"
#include "tensorgrove/core/value.h"

/// The backward recurrence that all estimates share: `x[t] = term[t] + decay[t] * x[t + 1]`, where
/// the product is left out if `is_last[t]`.
namespace tensorgrove::returns {

// With these, a formula is written once for numbers and for tensors, and rounds alike on both.
template <std::floating_point Real>
Real plus(Real a, Real b) {
  return a + b;
}
template <std::floating_point Real>
Real minus(Real a, Real b) {
  return a - b;
}
template <std::floating_point Real>
Real times(Real a, Real b) {
  return a * b;
}
/// Zero where `flag` is set. Multiplying by a mask would keep a NaN.
template <std::floating_point Real>
Real unless(bool flag, Real x) {
  return flag ? Real(0) : x;
}
inline Tensor plus(const Tensor& a, const Tensor& b) { return a.add(b); }
inline Tensor minus(const Tensor& a, const Tensor& b) { return a.sub(b); }
inline Tensor times(const Tensor& a, const Tensor& b) { return a.mul(b); }
inline Tensor unless(const Tensor& flag, const Tensor& x) { return x.masked_fill(flag, 0); }

template <class Number, class Flag>
Number recur(const Number& term, const Number& decay, const Flag& is_last, const Number& later) {
  return plus(term, unless(is_last, times(decay, later)));
}

/// Three tensors of one shape. `is_last` is set at the end of `dim`.
struct Recurrence {
  Tensor term;
  Tensor decay;
  Tensor is_last;
  int64_t dim = 0;
};

/// One step at a time, which gives the bits of a loop over numbers.
Tensor scan_in_order(const Recurrence& recurrence);

/// In a logarithmic number of operators, for devices on which each launch costs. Rounds otherwise.
Tensor scan_by_doubling(Recurrence recurrence);

}  // namespace tensorgrove::returns
