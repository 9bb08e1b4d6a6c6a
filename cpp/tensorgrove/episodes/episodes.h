#pragma once

#include <span>

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// Episodes of any lengths, as their steps end to end and the offset at which each one starts.
class Episodes {
 public:
  /// Shares `steps`, which must have one batch dimension. `offsets` are integers that rise from
  /// zero to the number of steps, so there is one more of them than there are episodes.
  Episodes(TensorDict steps, const Tensor& offsets);
  static Episodes from_lengths(TensorDict steps, const Tensor& lengths);
  /// The inverse of `padded`. The mask is left out of the steps.
  static Episodes from_padded(const TensorDict& padded, const Path& mask_key = "mask");
  /// The inverse of `jagged`.
  static Episodes from_jagged(const TensorDict& jagged);

  const TensorDict& steps() const { return steps_; }
  std::span<const int64_t> bounds() const { return bounds_; }
  int64_t size() const { return std::ssize(bounds_) - 1; }
  /// These three are new int64 tensors on the CPU. `ids` has the episode of each step.
  Tensor offsets() const;
  Tensor lengths() const;
  Tensor ids() const;

  /// A view of one episode's steps. A negative position counts from the end.
  TensorDict operator[](int64_t position) const;
  /// The episodes at `positions`: a view if they follow one another, and else a copy.
  Episodes take(const Tensor& positions) const;

  /// A copy of batch size [episodes, longest], with a mask that is true at the real steps. Numbers
  /// are padded with `value`, flags with false and non-tensor data with none.
  TensorDict padded(const at::Scalar& value = 0, const Path& mask_key = "mask") const;
  /// A container of batch size [episodes], whose tensors are jagged views of the steps. Non-tensor
  /// data is padded. Without Python, the tensors are strided nested copies.
  TensorDict jagged() const;

  /// A row for each episode: its "length"; a float64 "return" for each "reward" under "next"; and
  /// its "ending", which is "terminated", "truncated" or "unfinished". The flags "done" and
  /// "terminated" say the same.
  TensorDict table() const;

 private:
  /// Throws if the steps were given another batch size since the constructor checked them.
  const TensorDict& checked_steps() const;

  TensorDict steps_;
  std::vector<int64_t> bounds_;
};

}  // namespace tensorgrove
