#include "tensorgrove/core/shared.h"

#include <vector>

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
    // With several owners each would report the same references, and the collector would free
    // live objects.
    visit(visitor);
  }
}

}  // namespace tensorgrove
