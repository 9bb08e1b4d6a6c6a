#pragma once

#include <span>

#include "tensorgrove/core/node.h"

/// The rows of a replay buffer, as its samplers see them.
namespace tensorgrove::replay {

/// Rows that are written in a circle. The first batch dimension of `data` is time. The next
/// `ndim - 1` are lanes: environments that step together. A row's position is `step * lanes +
/// lane`.
struct Ring {
  /// Undefined until the first write.
  TensorDict data;
  size_t ndim = 1;
  /// The steps that fit.
  int64_t length = 0;
  int64_t lanes = 1;
  /// The steps that hold data.
  int64_t filled = 0;
  /// The step that is written next.
  int64_t cursor = 0;
  /// How many steps were ever written, and by how many calls. Samplers catch up by these.
  int64_t steps_written = 0;
  int64_t writes = 0;
  /// Changes when all rows are dropped or replaced.
  int64_t epoch = 0;

  int64_t size() const { return filled * lanes; }
  int64_t capacity() const { return length * lanes; }
  /// Counts a write of `steps` at the cursor.
  void advance(int64_t steps);
  /// The positions of the rows of `steps` steps, the first of which is `first` modulo the length.
  Tensor positions(int64_t first, int64_t steps) const;
  /// The positions of the rows of the last `steps` steps, oldest first.
  Tensor newest(int64_t steps) const { return positions(cursor + length - steps, steps); }
  /// Positions as users index with them: unchanged for one dimension, and else with a last
  /// dimension that holds the step and the lane's coordinates.
  Tensor index_of(const Tensor& positions) const;
  /// The inverse. Throws unless each index names a row that holds data.
  Tensor positions_of(const char* op, const Tensor& index) const;
};

/// Copies of the rows at `positions`, which must hold data. `part` is the ring's data, or some of
/// its entries. Large copies, and those from files, run with the GIL released.
TensorDict take_rows(const Ring& ring, const TensorDict& part, const Tensor& positions);
Tensor take_rows(const Ring& ring, const Tensor& leaf, const Tensor& positions);

/// What `write_steps` copies.
struct Steps {
  TensorDict data;
  /// The length of its first dimension, which is time. None for one step without that dimension.
  std::optional<int64_t> count;
  /// Top-level keys to leave out.
  c10::ArrayRef<Key> skipped;
  /// Whether another dtype is cast, if no value is lost, or is an error.
  bool casts = true;
};

/// Copies at most `ring.length` steps to the ring from step `first` on, whole or not at all. Throws
/// unless they have the keys and shapes of the ring's rows.
void write_steps(const char* op, const Ring& ring, int64_t first, const Steps& steps);

/// An uninitialised CPU tensor, whatever modes are active, and its elements.
template <class T>
struct Array {
  explicit Array(c10::IntArrayRef sizes);
  Array(std::initializer_list<int64_t> sizes) : Array(c10::IntArrayRef(sizes)) {}
  Tensor tensor;
  std::span<T> items;
};

/// The elements of a contiguous CPU tensor.
template <class T>
std::span<const T> items_of(const Tensor& tensor) {
  return {tensor.const_data_ptr<T>(), static_cast<size_t>(tensor.numel())};
}

/// `tensor` as contiguous CPU memory of that dtype, without a gradient. Throws if it has no values.
Tensor readable(const char* op, const Tensor& tensor, at::ScalarType dtype);

}  // namespace tensorgrove::replay
