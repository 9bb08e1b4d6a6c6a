#pragma once

#include "runtime/torch_api.h"
#include "tensorgrove/specs/discrete.h"

/// Moves numbers between a simulator's values and tensors.
namespace tensorgrove::python {

/// Whether the two differ at most in a last dimension of size one.
bool is_near(c10::IntArrayRef a, c10::IntArrayRef b);

/// A fast path for `read_array` that makes no array: for a number, a flat list or tuple of them, or
/// a contiguous buffer with a shape near `shape`. Returns false for anything else, and if a value
/// does not fit an integer dtype.
bool copy_directly(nb::handle value, c10::IntArrayRef shape, at::ScalarType dtype, std::byte* out);

/// The input entry `key` as a contiguous CPU tensor whose bytes can be read.
Tensor in_cpu_memory(const Path& key, Tensor tensor);

/// The options that a discrete action picks. Of one-hot scores the greatest counts.
struct Positions {
  /// `action` must end in the spec's shape. Throws, naming `key`, if an option is not allowed.
  Positions(const DiscreteSpec& spec, const Path& key, Tensor action);
  Tensor tensor() const;

  c10::DimVector shape;
  c10::SmallVector<int64_t, 8> values;
};

}  // namespace tensorgrove::python
