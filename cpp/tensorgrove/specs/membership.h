#pragma once

#include "tensorgrove/specs/composite.h"

/// A stack of unlike specs keeps its entries stacked, and no members. So a member that is taken
/// from it remembers its place, and a change to the member is made to the stack too.
namespace tensorgrove {

/// The place of a member of `stack`, or of the entry at `path` in one.
struct Membership {
  Ref<Composite> stack;
  size_t dim;
  size_t row;
  Path path;
};

/// As `index` and `unbind`, but members of stacks know their place.
Ref<Spec> live_index(const Ref<Spec>& spec, IndexRef where);
std::vector<Ref<Spec>> live_unbind(const Ref<Spec>& spec, int64_t dim);

/// Calls `edit` on `spec`, or on a spec of the same kind in its stead, and has the change reach the
/// stack that `spec` lies in. Throws, and changes nothing, if the members would no longer stack.
void change(const Ref<Spec>& spec, c10::function_ref<void(Spec&)> edit);

}  // namespace tensorgrove
