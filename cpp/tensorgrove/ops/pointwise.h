#pragma once

#include "tensorgrove/ops/operands.h"

/// Arithmetic on every tensor of a container. Non-tensor data is carried over, and a result is
/// locked if its source is.
namespace tensorgrove {

struct PointwiseOptions {
  /// Keyword arguments of the operator, such as `alpha`.
  c10::SmallVector<Keyword, 1> keywords;
  /// Which keys to use if an operand has others. With Union, `fallback` replaces a missing entry.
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
/// Each name in these three tables is a function, with an in-place form such as `abs_`.
#define TENSORGROVE_UNARY(X) \
  X(abs) X(acos) X(asin) X(atan) X(ceil) X(cos) X(cosh) X(erf) X(erfc) X(exp) X(expm1) X(floor) \
  X(frac) X(lgamma) X(log) X(log10) X(log1p) X(log2) X(neg) X(reciprocal) X(round) X(sigmoid) \
  X(sign) X(sin) X(sinh) X(sqrt) X(tan) X(tanh) X(trunc)
#define TENSORGROVE_BINARY(X) \
  X(add) X(sub) X(mul) X(div) X(pow) X(maximum) X(minimum) X(clamp_min) X(clamp_max) \
  X(remainder) X(bitwise_and) X(bitwise_or) X(bitwise_xor) X(logical_and)
#define TENSORGROVE_TERNARY(X) X(lerp) X(addcmul) X(addcdiv) X(clamp)
/// These give booleans, and have no in-place form.
#define TENSORGROVE_TESTS(X) X(isfinite) X(isnan) X(isneginf) X(isposinf) X(isreal)
#define TENSORGROVE_ORDERINGS(X) X(lt) X(le) X(gt) X(ge)
/// The C++ operators, with the function that each calls. An ordering also names its mirror image.
#define TENSORGROVE_ARITHMETIC_SYMBOLS(X) \
  X(+, add) X(-, sub) X(*, mul) X(/, div) X(%, remainder) \
  X(&, bitwise_and) X(|, bitwise_or) X(^, bitwise_xor)
#define TENSORGROVE_ORDERING_SYMBOLS(X) X(<, lt, gt) X(<=, le, ge) X(>, gt, lt) X(>=, ge, le)

#define TENSORGROVE_DEFINE(name) \
  inline TensorDict name(const TensorDict& td) { return pointwise(#name, td); } \
  inline TensorDict name##_(const TensorDict& td) { return pointwise_(#name, td); }
TENSORGROVE_UNARY(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE

#define TENSORGROVE_DEFINE(name) \
  inline TensorDict name(const TensorDict& td, const Operand& other) { return pointwise(#name, td, other); } \
  inline TensorDict name##_(const TensorDict& td, const Operand& other) { return pointwise_(#name, td, other); }
TENSORGROVE_BINARY(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE

#define TENSORGROVE_DEFINE(name) \
  inline TensorDict name(const TensorDict& td, const Operand& a, const Operand& b) { return pointwise(#name, td, {a, b}); } \
  inline TensorDict name##_(const TensorDict& td, const Operand& a, const Operand& b) { return pointwise_(#name, td, {a, b}); }
TENSORGROVE_TERNARY(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE

#define TENSORGROVE_DEFINE(name) \
  inline TensorDict name(const TensorDict& td) { return pointwise(#name, td); }
TENSORGROVE_TESTS(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE

/// `td += x` needs a handle that is not const, so that it refuses a temporary such as `td[mask]`.
#define TENSORGROVE_DEFINE(symbol, name) \
  inline TensorDict operator symbol(const TensorDict& td, const Operand& other) { return name(td, other); } \
  inline TensorDict operator symbol(const at::Scalar& left, const TensorDict& td) { return pointwise(#name, td, Operand(left), {.reversed = true}); } \
  inline TensorDict operator symbol(const Tensor& left, const TensorDict& td) { return pointwise(#name, td, Operand(left), {.reversed = true}); } \
  inline TensorDict& operator symbol##=(TensorDict& td, const Operand& other) { return td = name##_(td, other); }
TENSORGROVE_ARITHMETIC_SYMBOLS(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE

#define TENSORGROVE_DEFINE(symbol, name, mirrored) \
  inline TensorDict name(const TensorDict& td, const Operand& other) { return pointwise(#name, td, other); } \
  inline TensorDict operator symbol(const TensorDict& td, const Operand& other) { return name(td, other); } \
  inline TensorDict operator symbol(const at::Scalar& left, const TensorDict& td) { return pointwise(#mirrored, td, Operand(left)); } \
  inline TensorDict operator symbol(const Tensor& left, const TensorDict& td) { return pointwise(#mirrored, td, Operand(left)); }
TENSORGROVE_ORDERING_SYMBOLS(TENSORGROVE_DEFINE)
#undef TENSORGROVE_DEFINE
// clang-format on

inline TensorDict operator-(const TensorDict& td) { return neg(td); }
inline TensorDict operator~(const TensorDict& td) { return pointwise("bitwise_not", td); }

}  // namespace tensorgrove
