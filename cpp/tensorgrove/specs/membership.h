#pragma once

#include "tensorgrove/specs/composite.h"

/// A stack of Composites stores its entries stacked, and has no member objects. So a member that is
/// indexed out of it records its position, and a change to the member updates the stack too.
namespace tensorgrove {

/// Locates a member of `stack`, or the entry at `path` in that member.
struct Membership {
  Ref<Composite> stack;
  size_t dim;
  size_t row;
  Path path;
};

/// Like `index` and `unbind`, but a member of a stack gets its `Membership`.
Ref<Spec> index_member(const Ref<Spec>& spec, IndexRef where);
std::vector<Ref<Spec>> unbind_members(const Ref<Spec>& spec, int64_t dim);

/// Applies `edit` to `spec`, and to its row of the stack if it is a member of one. Throws, and
/// changes nothing, if the members would no longer stack.
void change(const Ref<Spec>& spec, c10::function_ref<void(Spec&)> edit);

}  // namespace tensorgrove
