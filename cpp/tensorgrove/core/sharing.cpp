#include "tensorgrove/core/sharing.h"

namespace tensorgrove {
namespace {

thread_local const PartListener* listener = nullptr;

}  // namespace

PartListener::PartListener(c10::function_ref<void(const SharedPart&)> callback)
    : callback_(callback), outer_(std::exchange(listener, this)) {}

PartListener::~PartListener() { listener = outer_; }

bool PartListener::exists() { return listener != nullptr; }

void PartListener::announce(const SharedPart& part) {
  if (listener != nullptr) listener->callback_(part);
}

void PartListener::announce(const Tensor& tensor) {
  void* wrapper = tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj();
  if (wrapper == nullptr) return;
  // The wrapper owns the tensor, whose other owners share one reference to the wrapper.
  announce({.identity = tensor.unsafeGetTensorImpl(),
            .owners = tensor.use_count() - 1,
            .visit = [&](Visitor visitor) { visitor(wrapper); },
            .own = [&]() -> PartOwner { return [tensor](Visitor) { announce(tensor); }; },
            .is_tensor = true});
}

}  // namespace tensorgrove
