#pragma once

#include <atomic>

namespace tensorgrove {

/// Switches for the whole process.
struct Settings {
  /// `stack` merges equal non-tensor values into one, instead of keeping one for each row.
  std::atomic<bool> capture_non_tensor_stack = false;
  /// A Python list is stored as a batch of values, and not as one value.
  std::atomic<bool> list_to_stack = true;
  /// Python's `torch.stack` gives a lazy stack.
  std::atomic<bool> lazy_legacy = false;
  /// Python's `get` returns None for a missing key, instead of raising.
  std::atomic<bool> get_defaults_to_none = true;
};

extern Settings settings;

}  // namespace tensorgrove
