#include "tensorgrove/specs/membership.h"

#include <c10/util/ScopeExit.h>

#include "tensorgrove/specs/stacked.h"
#include "tensorgrove/specs/transform.h"

namespace tensorgrove {
namespace {

bool has_members_along(const Composite& spec, size_t dim) {
  return spec.member_dim() == dim || std::ranges::any_of(spec.items(), [&](const SpecItem& item) {
           return as_stacked(item.spec) != nullptr && as_stacked(item.spec)->dim() == dim;
         });
}

void link(const Ref<Spec>& spec, const Membership& place) {
  spec->membership = std::make_shared<const Membership>(place);
  const Composite* composite = as_composite(spec);
  if (composite == nullptr) return spec->freeze();
  for (const auto& [key, entry] : composite->items()) {
    if (entry) link(entry, {place.stack, place.dim, place.row, place.path / key});
  }
}

/// Returns `part`, a row of `whole`, after giving each stack member in it its `Membership`.
Ref<Spec> as_member(const Ref<Spec>& whole, const Ref<Spec>& part, size_t dim, size_t row) {
  if (const StackedSpec* stacked = as_stacked(whole))
    return stacked->dim() == dim && !whole->membership ? stacked->members()[row] : part;
  Composite* composite = as_composite(whole);
  if (composite == nullptr || as_composite(part) == nullptr) return part;
  if (has_members_along(*composite, dim)) {
    link(part, {.stack = Ref(composite), .dim = dim, .row = row});
    return part;
  }
  for (const auto& [key, entry] : as_composite(part)->items()) {
    if (as_composite(entry) != nullptr) as_member(composite->at(key), entry, dim, row);
  }
  return part;
}

/// Gives `target` the entries of `source`, even if it is locked. Those that are equal stay.
void take_entries(Composite& target, const Composite& source) {
  const bool was_locked = target.locked();
  target.set_own_lock(false);
  const auto relock = c10::make_scope_exit([&] { target.set_own_lock(was_locked); });
  for (const auto& [key, entry] : target.items()) {
    if (entry && source.find(key) == nullptr) target.pop(key);
  }
  for (const auto& [key, entry] : source.items()) {
    const Ref<Spec> own = target.find(key) != nullptr ? target.at(key) : Ref<Spec>();
    if (as_composite(own) != nullptr && as_composite(entry) != nullptr) {
      take_entries(*as_composite(own), *as_composite(entry));
    } else if (!own || !entry || !own->equals(*entry)) {
      target.set(key, entry ? clone(entry) : entry);
    }
  }
}

/// The entry at `path` of a freshly unbound `member`. `held` is the caller's older copy of it.
Ref<Spec> entry_of(const Ref<Spec>& member, const Path& path, const Ref<Spec>& held) {
  if (path.empty()) return member;
  Composite& parent = *as_composite(member);
  // Unbinding drops a nested Composite in which the row has no entry.
  if (as_composite(held) != nullptr && parent.find(path) == nullptr)
    parent.set(path, as_composite(held)->blank());
  Ref<Spec> entry = parent.specified_at(path);
  const Spec& now = *entry;
  const Spec& then = *held;
  if (typeid(now) != typeid(then))
    fail(ErrorKind::Runtime, "entry ", path, " of the stack was replaced: index the stack again");
  return entry;
}

}  // namespace

Ref<Spec> index_member(const Ref<Spec>& spec, IndexRef where) {
  Ref<Spec> part = index(spec, where);
  const auto is_position = [](const IndexItem& item) {
    return std::holds_alternative<SymInt>(item);
  };
  const auto is_whole = [](const IndexItem& item) {
    const auto* slice = std::get_if<Slice>(&item);
    return std::holds_alternative<Ellipsis>(item) ||
           (slice != nullptr && !slice->start && !slice->stop && slice->step == 1);
  };
  const auto positions = std::ranges::count_if(where, is_position);
  if (!part || positions == 0 ||
      positions + std::ranges::count_if(where, is_whole) != std::ssize(where))
    return part;
  const auto at = static_cast<size_t>(std::ranges::find_if(where, is_position) - where.begin());
  const bool follows_ellipsis = std::ranges::any_of(where.slice(0, at), [](const IndexItem& item) {
    return std::holds_alternative<Ellipsis>(item);
  });
  const size_t dim = follows_ellipsis ? spec->shape().size() + at - where.size() : at;
  const int64_t size = spec->shape()[dim];
  if (size < 1) return part;
  const auto row = static_cast<size_t>((std::get<SymInt>(where[at]).expect_int() + size) % size);
  if (positions == 1) return as_member(spec, part, dim, row);

  std::vector<IndexItem> others = where.vec();
  others.erase(others.begin() + static_cast<int64_t>(at));
  return index_member(index_member(spec, along_dim(dim, where[at])), others);
}

std::vector<Ref<Spec>> unbind_members(const Ref<Spec>& spec, int64_t dim) {
  std::vector<Ref<Spec>> parts = unbind(spec, dim);
  const size_t at = wrap_dim("unbind", dim, spec->shape().size());
  for (size_t row = 0; row < parts.size(); ++row) parts[row] = as_member(spec, parts[row], at, row);
  return parts;
}

void change(const Ref<Spec>& spec, c10::function_ref<void(Spec&)> edit) {
  const std::shared_ptr<const Membership> place = spec->membership;
  if (!place) return edit(*spec);
  if (place->dim >= place->stack->shape().size() ||
      std::cmp_greater_equal(place->row, place->stack->shape()[place->dim]))
    fail(ErrorKind::Runtime, "the stack of this spec has changed its shape: index it again");
  const auto dim = static_cast<int64_t>(place->dim);
  const std::vector<Ref<Spec>> members = unbind(Ref<Spec>(place->stack), dim);
  const Ref<Spec> entry = entry_of(members[place->row], place->path, spec);
  Composite* held = as_composite(spec);
  if (held != nullptr) {
    as_composite(entry)->set_locked(place->stack->locked() || held->locked());
  } else {
    entry->freeze();
  }
  edit(*entry);
  const Ref<Spec> restacked = stack(members, dim);
  change(Ref<Spec>(place->stack), [&](Spec& target) {
    take_entries(static_cast<Composite&>(target), *as_composite(restacked));
  });
  place->stack->set_member_dim(place->dim);
  if (held == nullptr) return edit(*spec);
  // The edit may remove entries, which must then stop updating the stack.
  for (const SpecItem& item : held->items({.nested = true})) {
    if (item.spec) item.spec->membership.reset();
  }
  take_entries(*held, *as_composite(entry));
  link(spec, *place);
}

}  // namespace tensorgrove
