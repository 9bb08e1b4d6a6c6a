#pragma once

#include "tensorgrove/core/node.h"

namespace tensorgrove {

/// Where the episodes of a stored rollout start and end. Its first step counts as a start.
class Timeline {
 public:
  /// Time is the dimension named "time", or else the last of the batch. Episodes end where the
  /// flag `done` under "next" is set, or without a "done" where "terminated" or "truncated" is.
  /// With no such entries, they do not.
  Timeline(const char* name, const TensorDict& rollout, const Path& done = "done");

  int64_t dim() const { return dim_; }
  /// For each step, the number of earlier or later ones in its episode. Both have the batch size of
  /// the container of the flag.
  Tensor steps_before() const;
  Tensor steps_after() const;
  /// For each step, the element of `values` that is `offsets` steps later.
  Tensor shifted(const Tensor& values, const Tensor& offsets) const;

 private:
  Tensor counted(const Tensor& starts) const;
  Tensor times() const;

  int64_t dim_;
  Tensor ends_;
};

/// `tensor` with trailing dimensions of size one, so that it broadcasts against `like`.
Tensor unsqueezed_as(const Tensor& tensor, const Tensor& like);

}  // namespace tensorgrove
