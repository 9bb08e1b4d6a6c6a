#pragma once

#include <atomic>

namespace tensorgrove {

/// Switches for the whole process.
struct Settings {
  /// `stack` makes one value of equal non-tensor values, where the default lists them.
  std::atomic<bool> capture_non_tensor_stack = false;
  /// A host's list is a batch of values, and not one value.
  std::atomic<bool> list_to_stack = true;
  /// The host's `stack` is lazy.
  std::atomic<bool> lazy_legacy = false;
  /// The host's `get` gives none for a missing key, and does not throw.
  std::atomic<bool> get_defaults_to_none = true;
};

extern Settings settings;

}  // namespace tensorgrove
