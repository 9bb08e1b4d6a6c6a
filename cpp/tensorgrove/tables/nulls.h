#pragma once

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// What a reader does with the nulls in a column.
enum class Nulls : uint8_t {
  /// NaN among numbers, for which integers become float64, and none among booleans and objects.
  /// An integer that float64 might round is an error.
  Widen,
  Raise,
  /// NaN among floats, zero among other numbers, and none among objects.
  Fill,
  /// Like Fill, and it adds a mask of the rows that had a value.
  Mask,
};

/// `numbers` with a filler wherever `valid`, which covers its leading dimensions, is false.
/// Booleans cannot be widened, and throw.
Tensor fill_nulls(const Path& column, const Tensor& numbers, const Tensor& valid, Nulls nulls);

/// Throws the error for a column that has nulls where none are allowed.
[[noreturn]] void fail_nulls(const Path& column, const Tensor& valid, std::string_view reason = {});

/// Whether `valid` is defined, and false somewhere.
bool has_nulls(const Tensor& valid);

}  // namespace tensorgrove
