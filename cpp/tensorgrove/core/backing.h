#pragma once

#include <functional>

#include "tensorgrove/core/non_tensor.h"

/// Keeps non-tensor data in step with a copy outside the process, such as a file. Memory-mapped and
/// shared tensors do not need this, since other processes see their memory directly.
namespace tensorgrove {

/// The writes that one call makes to one external place, such as a folder.
class PendingWrites {
 public:
  PendingWrites() = default;
  PendingWrites(const PendingWrites&) = delete;
  PendingWrites& operator=(const PendingWrites&) = delete;
  virtual ~PendingWrites() = default;

  /// Places are prepared in the order of these names, so that two writers cannot deadlock.
  virtual std::string place() const { return {}; }
  /// Does every step that may fail, without making the writes visible.
  virtual void prepare() = 0;
  /// Makes the writes visible, in one step.
  virtual void commit() = 0;
  /// Cleans up, once the tensors of the same call are written too.
  virtual void finish() {}
};

using PendingList = std::vector<std::unique_ptr<PendingWrites>>;

/// The external copy of the cells of an ObjectArray.
class Backing {
 public:
  Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  /// Copies into `cells`, a view of all the cells, what others have written since the last call.
  virtual void refresh(const ObjectArray& cells) = 0;
  /// Adds a write to `pending`, or throws if it is not allowed. Empty `positions` means all cells.
  virtual void stage(c10::IntArrayRef positions, c10::ArrayRef<Object> items,
                     PendingList& pending) = 0;
};

/// A read-only backing: every write calls `refuse`, which throws.
template <class Base>
class Refusing : public Base {
 public:
  explicit Refusing(std::function<void()> refuse) : refuse_(std::move(refuse)) {}

  void refresh(const ObjectArray& /*cells*/) override {}
  void stage(c10::IntArrayRef /*positions*/, c10::ArrayRef<Object> /*items*/,
             PendingList& /*pending*/) override {
    refuse_();
  }

 private:
  std::function<void()> refuse_;
};

}  // namespace tensorgrove
