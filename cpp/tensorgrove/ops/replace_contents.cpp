#include "tensorgrove/ops/replace_contents.h"

#include <unordered_set>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

struct Replacement {
  TensorDict td;
  Header header;
  Entries entries;
  std::optional<Members> members;
  std::optional<ObjectArray> objects;
};

struct Plan {
  /// Claims `td` for an in-place change. False if the result holds it, or it is claimed already.
  bool can_change(const TensorDict& td) { return taken.insert(&td->owner()).second; }

  std::vector<Replacement> replacements;
  std::vector<StoreChange> stores;
  std::unordered_set<const Node*> taken;
};

/// Whether `td` can be changed to be `result`, and so keep its identity.
bool can_replace(const Value& td, const Value& result) {
  if (!td.is_nested() || !result.is_nested()) return false;
  return td.node()->is_store() || td.node()->kind() == result.node()->kind();
}

void plan_replacement(const char* op, const TensorDict& td, const TensorDict& result,
                      const Trail& trail, Plan& plan) {
  if (td.is(result)) return;
  if (td->is_store()) {
    const auto on_draft = [op, contents = in_memory(result)](const TensorDict& draft) {
      replace_contents(op, draft, contents);
    };
    plan.stores.push_back({.store = td, .apply = on_draft});
    return;
  }
  if (td->kind() != result->kind())
    fail(ErrorKind::NotImplemented, op,
         ": cannot work in place, since that would turn a lazy stack dense or the reverse");
  if (td->locked()) {
    if (trail.depth() > 0) fail_frozen(op, *td, trail.path());
    fail(ErrorKind::Runtime, op,
         ": cannot work in place on a locked tensordict. Call unlock_() first.");
  }
  Replacement replacement{.td = td, .header = result->header};
  if (td->is_lazy()) {
    const Lazy old(td);
    Members members = *result->members();
    for (size_t at = 0;
         members.dim == old.dim() && members.list.size() == old.size() && at < old.size(); ++at) {
      if (!can_replace(old[at], members.list[at]) || !plan.can_change(old[at])) continue;
      plan_replacement(op, old[at], members.list[at], trail, plan);
      members.list[at] = old[at];
    }
    replacement.members = std::move(members);
  } else if (Value(td).is_non_tensor()) {
    replacement.objects = as_non_tensor(result).array();
  } else {
    replacement.entries = result->entries();
    for_each_entry(replacement.entries, trail, [&](const Trail& here, Value& value) {
      const Value old = read_entry(td, here);
      if (const Schema* schema = tensorclass_of(td->header.tag);
          schema != nullptr && !schema->has(here.key()))
        fail(ErrorKind::Attribute, op, ": ", here, " is no field of ", td->header.tag.class_name());
      if (can_replace(old, value) && plan.can_change(old.node())) {
        plan_replacement(op, old.node(), value.node(), here, plan);
        value = old;
      } else if (value.is_nested()) {
        check_nesting(op, *td, here, *value.node());
      }
    });
  }
  plan.replacements.push_back(std::move(replacement));
}

}  // namespace

TensorDict replace_contents(const char* op, const TensorDict& td, const TensorDict& result) {
  Plan plan;
  for (const TensorDict& node : nodes_of(result)) plan.taken.insert(&node->owner());
  plan_replacement(op, td, result, Trail(), plan);
  commit(plan.stores);
  // What is replaced stays in the plan, so that nothing is released until all is done.
  for (Replacement& replacement : plan.replacements) {
    Node& node = *replacement.td;
    if (replacement.members) {
      Members old = *node.members();
      node.set_members(std::exchange(*replacement.members, std::move(old)));
    } else if (replacement.objects) {
      NonTensorNode& leaf = as_non_tensor(replacement.td);
      leaf.set_array(std::exchange(*replacement.objects, leaf.array()));
    } else {
      replacement.entries = node.replace(std::move(replacement.entries));
    }
    node.set_header(replacement.header);
  }
  return td;
}

TensorDict replace_contents_locked(const char* op, const TensorDict& td, const TensorDict& result) {
  const Placement placement = result->placement();
  lock_(replace_contents(op, td, unlock_(result)))->placement() = placement;
  return td;
}

}  // namespace tensorgrove
