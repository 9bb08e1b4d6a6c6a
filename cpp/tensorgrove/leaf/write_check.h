#pragma once

#include "tensorgrove/core/key.h"
#include "tensorgrove/leaf/direct.h"

/// Lets the storage layer refuse a write to a memory-mapped tensor that would not reach its file.
namespace tensorgrove::leaf {

/// The check for the targets of one call.
struct WriteCheck {
  enum class Kind : uint8_t {
    /// New values are stored, perhaps to fill a file.
    Store,
    /// The values are changed by arithmetic.
    Arithmetic,
  };

  /// Throws unless `target` may be written.
  void operator()(const Trail& trail, const Tensor& target) {
    if (!has_own_memory(target)) [[unlikely]]
      check_mapped(*this, trail, target);
  }

  static bool has_own_memory(const Tensor& tensor) {
    const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
    return !storage || storage.resizable();
  }

  /// The check for a tensor that does not own its memory. The `storage` folder defines it.
  static void (*check_mapped)(WriteCheck& check, const Trail& trail, const Tensor& target);

  const char* op;
  Kind kind = Kind::Store;
  /// The time of the call, which is read when a target first needs it.
  int64_t now = 0;
};

}  // namespace tensorgrove::leaf
