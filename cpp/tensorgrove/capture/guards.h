#pragma once

#include <string>
#include <vector>

#include "tensorgrove/core/node.h"

/// Checks that what a recording relied on has not changed. Each costs a few nanoseconds an item.
namespace tensorgrove::capture {

/// A condition under which a recording may be replayed.
class Guard {
 public:
  virtual ~Guard() = default;
  virtual bool holds() const = 0;
  /// The tensors that it watches.
  virtual std::vector<Tensor> tensors() const { return {}; }
  /// Reports the host objects that it keeps, for the host's cycle collector.
  virtual void visit(Visitor /*visitor*/) const {}
};

/// Holds while each tensor has the memory, layout and `requires_grad` that it was added with. Its
/// values may change, since a replay reads them where they lie.
class TensorGuard final : public Guard {
 public:
  void add(const Tensor& tensor);
  bool holds() const override;
  std::vector<Tensor> tensors() const override;

 private:
  struct Seen {
    Tensor tensor;
    c10::DispatchKeySet keys;
    const void* start;
    int64_t offset;
    c10::DimVector sizes, strides;
    caffe2::TypeMeta dtype;
    bool requires_grad;
  };

  std::vector<Seen> seen_;
};

/// Holds while each container, and each one in it, has the very entries that it was added with.
class EntriesGuard final : public Guard {
 public:
  /// Returns false if it meets a node that is not dense, which it cannot watch.
  bool add(const TensorDict& td, size_t depth = 0);
  bool holds() const override;
  void visit(Visitor visitor) const override;

 private:
  std::vector<std::pair<TensorDict, Entries>> seen_;
};

}  // namespace tensorgrove::capture
