#pragma once

#include <functional>

#include "tensorgrove/core/shared.h"

/// Parts with several owners, which hold host objects. No owner may report those to the host's
/// cycle collector, since each would report the same references and it would free live objects.
/// So `visit` announces such a part, and a host that listens can report it once for all owners.
namespace tensorgrove {

/// Owns a part. Calling it visits the part as any other owner would.
using PartOwner = std::function<void(Visitor)>;

struct SharedPart {
  const void* identity;
  size_t owners;
  /// Reports the references that the part holds.
  c10::function_ref<void(Visitor)> visit;
  c10::function_ref<PartOwner()> own;
  /// Whether it is a tensor, whose one reference is to its wrapper.
  bool is_tensor = false;
};

/// While one lives, it hears of the parts that visits in this thread come across.
class PartListener {
 public:
  /// `callback` must outlive this.
  explicit PartListener(c10::function_ref<void(const SharedPart&)> callback);
  PartListener(const PartListener&) = delete;
  PartListener& operator=(const PartListener&) = delete;
  ~PartListener();

  static bool exists();
  static void announce(const SharedPart& part);
  /// Does nothing if `tensor` has no wrapper.
  static void announce(const Tensor& tensor);

 private:
  c10::function_ref<void(const SharedPart&)> callback_;
  const PartListener* outer_;
};

}  // namespace tensorgrove
