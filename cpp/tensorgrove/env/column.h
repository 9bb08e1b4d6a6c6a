#pragma once

#include <vector>

#include "tensorgrove/leaf/compute.h"

namespace tensorgrove {

/// How many steps a recording will have.
struct Duration {
  int64_t max_steps;
  /// Whether it will probably have all of them. If so, steps go straight to their final place; if
  /// not, to growing chunks that are joined once.
  bool is_known;
};

/// The values of one tensor over time, with time as dimension `time_dim`.
class Column {
 public:
  Column(const Tensor& first, size_t time_dim, Duration duration);

  /// The shape that every step must have.
  c10::IntArrayRef sizes() const { return sizes_; }
  /// Stores a snapshot of `tensor`. If it `is_copy`, nothing else has it, and it may be kept
  /// itself.
  void append(const leaf::Router& router, const Tensor& tensor, bool is_copy);
  /// Whether `append_bytes` can take the memory of a plain contiguous tensor like this one.
  bool takes_bytes_of(const Tensor& tensor) const {
    return !keeps_ && tensor.scalar_type() == dtype_ && tensor.sizes() == sizes();
  }
  void append_bytes(const std::byte* step);
  Tensor finish();

 private:
  void open_chunk();
  void flush_tile();
  void close_chunk(const leaf::Router& router);
  void stack_kept(const leaf::Router& router);

  c10::DimVector sizes_;
  at::ScalarType dtype_;
  size_t time_dim_;
  Duration duration_;
  int64_t steps_ = 0;
  /// Finished stretches of time, in order.
  std::vector<Tensor> pieces_;

  // The direct route copies bytes into a chunk: for each of `rows_` batch elements, a run.
  Tensor chunk_;
  std::byte* cursor_ = nullptr;
  int64_t capacity_ = 0;
  int64_t filled_ = 0;
  int64_t rows_ = 1;
  int64_t run_ = 0;
  // With many short runs, a step would touch a cache line for each. So steps first gather in a
  // tile, `tile_stride_` bytes apart, which is then copied row by row.
  std::vector<std::byte> tile_;
  int64_t tile_stride_ = 0;
  int64_t tiled_ = 0;
  /// For flags, which are seldom set: the chunk starts as zeros, and only the others are written.
  bool is_sparse_ = false;

  // Once a step cannot take that route, say for its gradient, steps are kept and stacked by ATen.
  bool keeps_ = false;
  std::vector<Tensor> kept_;
};

}  // namespace tensorgrove
