#pragma once

#include <optional>

#include "tensorgrove/leaf/untraced.h"
#include "tensorgrove/specs/spec.h"

/// Specs under a tracer such as torch.export's, whose tensors have no values to read. A spec's own
/// tensors are constants of the traced program, and only what it draws belongs in the graph.
namespace tensorgrove {

bool is_tracing();
/// Whether the tracer made `tensor`.
bool is_traced(const Tensor& tensor);

/// Suspends the tracer, if there is one, so that work on real tensors gives real ones.
class OutsideTrace {
 public:
  OutsideTrace();
  /// For work on `tensor`, or on the parameters of `spec`. It does nothing if one is traced.
  explicit OutsideTrace(const Tensor& tensor);
  explicit OutsideTrace(const Spec& spec);

 private:
  std::optional<leaf::Untraced> guard_;
};

/// A vector of int64, which is real under a tracer too.
Tensor constant(c10::IntArrayRef values);

}  // namespace tensorgrove
