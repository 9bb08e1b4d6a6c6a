#include "tensorgrove/core/shared.h"

#include <vector>

#include "tensorgrove/core/sharing.h"

namespace tensorgrove {

Host host;

void Shared::destroy(const Shared* object) noexcept {
  constexpr int kMaxNestedDestructors = 32;
  struct Unwinding {
    int depth;
    std::vector<const Shared*>* deferred;
  };
  static thread_local Unwinding current{};
  Unwinding& unwinding = current;

  if (unwinding.depth >= kMaxNestedDestructors) {
    unwinding.deferred->push_back(object);
    return;
  }
  if (++unwinding.depth > 1) {
    delete object;
  } else {
    std::vector<const Shared*> deferred;
    unwinding.deferred = &deferred;
    delete object;
    while (!deferred.empty()) {
      const Shared* next = deferred.back();
      deferred.pop_back();
      delete next;
    }
    unwinding.deferred = nullptr;
  }
  --unwinding.depth;
}

void Shared::visit_as_child(Visitor visitor) const {
  if (void* own = wrapper()) {
    visitor(own);
  } else if (unique()) {
    visit(visitor);
  } else if (PartListener::exists()) {
    const auto own = [this]() -> PartOwner {
      return [self = Ref(const_cast<Shared*>(this))](Visitor each) { self->visit_as_child(each); };
    };
    PartListener::announce({.identity = this,
                            .owners = state_.load(std::memory_order_acquire) / kOne,
                            .visit = [this](Visitor each) { visit(each); },
                            .own = own});
  }
}

}  // namespace tensorgrove
