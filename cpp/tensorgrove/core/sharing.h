#pragma once

#include <functional>

#include "tensorgrove/core/shared.h"

/// Support for the host's cycle collector, for C++ objects (parts) that have several owners and
/// hold host objects. If each owner reported those, they would be counted too often and freed while
/// alive. So `visit` passes such a part to a PartListener, which can report it once for all owners.
namespace tensorgrove {

/// An extra owner of a part. Calling it visits the part as any other owner would.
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

/// While a listener exists, it is called for each shared part that a `visit` in this thread meets.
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
