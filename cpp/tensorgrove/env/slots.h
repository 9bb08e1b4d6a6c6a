#pragma once

#include <span>
#include <vector>

#include "tensorgrove/core/value.h"

namespace tensorgrove {

/// The contiguous CPU memory of one entry.
struct Slot {
  std::byte* data = nullptr;
  at::ScalarType dtype = at::kByte;
  /// Set, in place of the others, for non-tensor data.
  Value* object = nullptr;
};
using Slots = std::span<const Slot>;

/// The dynamics of one unbatched environment, over memory that the caller owns. A rollout that no
/// user code can watch runs on these, and makes no container or tensor for a step.
///
/// Slots have the shapes and dtypes of the entries that `Env::step` takes and returns.
class SlotDynamics {
 public:
  struct Outcome {
    bool terminated = false;
    bool truncated = false;
  };

  virtual ~SlotDynamics() = default;
  virtual void reset(Slots observations) = 0;
  virtual Outcome step(Slots actions, Slots observations, float* reward) = 0;

  /// Whether the action, observation or reward at `key` has that shape and dtype.
  virtual bool has_entry(const Path& key, c10::IntArrayRef shape, at::ScalarType dtype) const = 0;

  /// The key of each slot.
  std::vector<Path> action_keys;
  std::vector<Path> observation_keys;
};

}  // namespace tensorgrove
