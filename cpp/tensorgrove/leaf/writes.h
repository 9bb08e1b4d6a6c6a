#pragma once

#include "tensorgrove/core/backing.h"
#include "tensorgrove/leaf/selection.h"
#include "tensorgrove/leaf/transfers.h"
#include "tensorgrove/leaf/write_check.h"

namespace tensorgrove::leaf {

/// Whether two tensors are the same elements of the same memory.
bool is_same_view(const Tensor& a, const Tensor& b);

/// Whether `tensor` is expanded, so that it cannot be written element by element.
bool overlaps_itself(const Tensor& tensor);

/// In-place writes that happen all together or not at all. `add` checks whatever could make a
/// write fail and touches nothing; `commit` then does them all.
///
/// Every source is read as it was before the first write, even if it shares memory with a target.
class Writes {
 public:
  Writes(const char* op, const Router& router, WriteCheck::Kind kind = WriteCheck::Kind::Store)
      : op_(op), router_(router), check_writable_{.op = op, .kind = kind}, transfers_(router) {}

  /// Makes the following writes go to the selected part of their targets, or with null to all of
  /// it. The selection must live until `commit`. Returns the previous one.
  const Selection* select(const Selection* selection) {
    return std::exchange(selection_, selection);
  }

  /// Plans `target[selection] = source`, broadcasting and casting the source.
  void add(const Trail& trail, const Tensor& target, const Tensor& source);
  void add(const Trail& trail, const ObjectArray& target, const ObjectArray& source);
  /// Plans to set every selected element of `target` to `value`.
  void add_fill(const Trail& trail, const Tensor& target, const at::Scalar& value);

  void commit();

 private:
  struct TensorWrite {
    Tensor target;
    /// On the target's device, unless it is a number to fill that with.
    Tensor source;
    const Selection* selection;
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
  void check_shapes(const Trail& trail, ShapeRef target, ShapeRef source) const;
  void check_no_overlap(const Trail& trail, const Layout& target) const;
  void add_rows(const Trail& trail, const Tensor& target, const Tensor& source);
  void clone_aliased_sources();
  PendingList commit_backings() const;
  bool write_directly(const TensorWrite& write) const;
  bool have_separate_targets() const;
  /// With `fuses`, a plain copy is left to `transfers_`.
  void write_by_operators(const TensorWrite& write, bool fuses);

  const char* op_;
  Router router_;
  const Selection* selection_ = nullptr;
  WriteCheck check_writable_;
  c10::SmallVector<TensorWrite, 8> tensors_;
  std::vector<ObjectWrite> objects_;
  Transfers transfers_;
  bool has_device_target_ = false;
};

}  // namespace tensorgrove::leaf
