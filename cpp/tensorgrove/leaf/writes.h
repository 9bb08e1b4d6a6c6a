#pragma once

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/leaf/selection.h"

namespace tensorgrove::leaf {

/// In-place writes that happen all together or not at all. `add` checks whatever could make a
/// write fail and touches nothing; `commit` then does them all.
///
/// Every source is read as it was before the first write, even if it shares memory with a target.
class Writes {
 public:
  /// With a selection, which must outlive this, each write goes to that part of its target.
  Writes(const char* op, const Router& router, const Selection* selection = nullptr)
      : op_(op), router_(router), selection_(selection) {}

  /// Plans `target[selection] = source`, broadcasting and casting the source.
  void add(const Trail& trail, const Tensor& target, const Tensor& source);
  void add(const Trail& trail, const ObjectArray& target, const ObjectArray& source);
  /// Plans to set every selected element of `target` to `value`.
  void add_fill(const Trail& trail, const Tensor& target, const at::Scalar& value);

  void commit();

 private:
  struct TensorWrite {
    Tensor target;
    Tensor source;
    /// Whether both sides are plain memory of one dtype.
    bool direct;
  };
  struct ObjectWrite {
    ObjectArray target;
    /// The cells to write, or nothing for all of the target.
    std::optional<std::vector<int64_t>> cells;
    std::vector<Object> items;
  };

  Shape written_shape(const Trail& trail, ShapeRef target) const;
  void check_no_overlap(const Trail& trail, const Layout& target) const;
  void detach_aliased_sources();
  bool write_directly(const TensorWrite& write) const;
  void write_by_operators(const TensorWrite& write) const;

  const char* op_;
  const Router& router_;
  const Selection* selection_;
  c10::SmallVector<TensorWrite, 8> tensors_;
  std::vector<ObjectWrite> objects_;
};

}  // namespace tensorgrove::leaf
