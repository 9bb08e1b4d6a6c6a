#pragma once

#include <functional>

#include "tensorgrove/core/non_tensor.h"

/// Non-tensor data that other processes see too. Mapped and shared tensors need nothing like it,
/// since their memory is the shared copy.
namespace tensorgrove {

/// The writes of one call to one place outside the process.
class PendingWrites {
 public:
  PendingWrites() = default;
  PendingWrites(const PendingWrites&) = delete;
  PendingWrites& operator=(const PendingWrites&) = delete;
  virtual ~PendingWrites() = default;

  /// Places are prepared in the order of these names, so that two writers cannot deadlock.
  virtual std::string place() const { return {}; }
  /// Does what may fail. Nothing is visible yet.
  virtual void prepare() = 0;
  /// Makes the writes visible, in one step.
  virtual void commit() = 0;
  /// Cleans up, once the tensors of the same call are written too.
  virtual void finish() {}
};

using PendingList = std::vector<std::unique_ptr<PendingWrites>>;

/// The copy of an array's cells that lies outside the process.
class Backing {
 public:
  Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  /// Writes into `cells`, which spans them all, what others have written since the last call.
  virtual void refresh(const ObjectArray& cells) = 0;
  /// Adds a write to `pending`, or throws if it is refused. With no positions, it is to all cells.
  virtual void stage(c10::IntArrayRef positions, c10::ArrayRef<Object> items,
                     PendingList& pending) = 0;
};

/// A backing that answers every write by calling `refuse`, which throws.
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
