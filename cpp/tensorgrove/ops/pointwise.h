#pragma once

#include "tensorgrove/ops/operands.h"

/// Arithmetic on every tensor of a container. Non-tensor data is carried over, and a result is
/// locked if its source is.
namespace tensorgrove {

struct PointwiseOptions {
  /// For the operator, such as `alpha`.
  c10::SmallVector<Keyword, 1> keywords;
  /// Same, Intersection, or Union with a `fallback` for the missing side.
  Pairing pairing = Pairing::Same;
  Tensor fallback;
  /// Swap the leaf with its one operand, as in `1 - td`.
  bool reversed = false;
};

/// torch's operator `name` on each tensor of `td` and its `operands`. On a GPU all leaves share
/// one fused call.
TensorDict pointwise(const char* name, const TensorDict& td, c10::ArrayRef<Operand> operands = {},
                     const PointwiseOptions& options = {});

/// The same in place, for all leaves or none. Operands are read as they were before, and a tensor
/// that is stored twice changes once.
TensorDict pointwise_(const char* name, const TensorDict& td, c10::ArrayRef<Operand> operands = {},
                      const PointwiseOptions& options = {});

// clang-format off
/// The operators that have an in-place form too, by their number of operands.
#define TENSORGROVE_UNARY(X) \
  X(abs) X(acos) X(asin) X(atan) X(ceil) X(cos) X(cosh) X(erf) X(erfc) X(exp) X(expm1) X(floor) \
  X(frac) X(lgamma) X(log) X(log10) X(log1p) X(log2) X(neg) X(reciprocal) X(round) X(sigmoid) \
  X(sign) X(sin) X(sinh) X(sqrt) X(tan) X(tanh) X(trunc)
#define TENSORGROVE_BINARY(X) \
  X(add) X(sub) X(mul) X(div) X(pow) X(maximum) X(minimum) X(clamp_min) X(clamp_max) \
  X(remainder) X(bitwise_and) X(bitwise_or) X(bitwise_xor) X(logical_and)
#define TENSORGROVE_TERNARY(X) X(lerp) X(addcmul) X(addcdiv) X(clamp)
/// Those that give booleans.
#define TENSORGROVE_TESTS(X) X(isfinite) X(isnan) X(isneginf) X(isposinf) X(isreal)
#define TENSORGROVE_ORDERINGS(X) X(lt) X(le) X(gt) X(ge)

#define TENSORGROVE_DEFINE_0(name) \
  inline TensorDict name(const TensorDict& td) { return pointwise(#name, td); }
#define TENSORGROVE_DEFINE_1(name) \
  inline TensorDict name(const TensorDict& td, const Operand& other) { return pointwise(#name, td, other); }
#define TENSORGROVE_DEFINE_BOTH_0(name) TENSORGROVE_DEFINE_0(name) \
  inline TensorDict name##_(const TensorDict& td) { return pointwise_(#name, td); }
#define TENSORGROVE_DEFINE_BOTH_1(name) TENSORGROVE_DEFINE_1(name) \
  inline TensorDict name##_(const TensorDict& td, const Operand& other) { return pointwise_(#name, td, other); }
#define TENSORGROVE_DEFINE_BOTH_2(name) \
  inline TensorDict name(const TensorDict& td, const Operand& a, const Operand& b) { return pointwise(#name, td, {a, b}); } \
  inline TensorDict name##_(const TensorDict& td, const Operand& a, const Operand& b) { return pointwise_(#name, td, {a, b}); }
TENSORGROVE_UNARY(TENSORGROVE_DEFINE_BOTH_0)
TENSORGROVE_BINARY(TENSORGROVE_DEFINE_BOTH_1)
TENSORGROVE_TERNARY(TENSORGROVE_DEFINE_BOTH_2)
TENSORGROVE_TESTS(TENSORGROVE_DEFINE_0)
TENSORGROVE_ORDERINGS(TENSORGROVE_DEFINE_1)
#undef TENSORGROVE_DEFINE_0
#undef TENSORGROVE_DEFINE_1
#undef TENSORGROVE_DEFINE_BOTH_0
#undef TENSORGROVE_DEFINE_BOTH_1
#undef TENSORGROVE_DEFINE_BOTH_2
// clang-format on

inline TensorDict operator-(const TensorDict& td) { return neg(td); }
inline TensorDict operator+(const TensorDict& td, const Operand& other) { return add(td, other); }
inline TensorDict operator-(const TensorDict& td, const Operand& other) { return sub(td, other); }
inline TensorDict operator*(const TensorDict& td, const Operand& other) { return mul(td, other); }
inline TensorDict operator/(const TensorDict& td, const Operand& other) { return div(td, other); }

}  // namespace tensorgrove
