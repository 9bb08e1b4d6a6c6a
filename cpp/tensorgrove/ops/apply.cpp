#include "tensorgrove/ops/apply.h"

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/admit.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove {
namespace {

using Values = c10::SmallVector<Value, 3>;

class Applier {
 public:
  Applier(LeafFunction function, const ApplyOptions& options)
      : function_(function), options_(options) {}

  /// `nodes` holds the container and then its counterparts, which may be undefined.
  TensorDict map_entries(const Values& nodes, const Trail& trail) const {
    const TensorDict& td = nodes.front().node();
    Entries entries = td->entries();
    const bool was_empty = entries.empty();
    TensorDict result = make_node(result_header(td->header, trail));
    for (size_t i = 0; i < entries.size(); ++i) {
      const Trail here(trail, entries.key(i));
      Value mapped = map_value(counterparts(nodes, entries, i, here), here);
      entries.value(i) =
          mapped.defined() ? admit("apply", *result, here, std::move(mapped)) : Value();
    }
    entries.compact();
    if (entries.empty() && (options_.drop_empty == DropEmpty::Always ||
                            (options_.drop_empty == DropEmpty::IfEmptied && !was_empty))) {
      return {};
    }
    result->replace(std::move(entries));
    return result;
  }

 private:
  Value map_value(const Values& values, const Trail& trail) const {
    const Value& value = values.front();
    const bool is_leaf = value.is_tensor() || (options_.is_leaf && options_.is_leaf(value));
    if (is_leaf || (options_.call_on_nested && trail.depth() == 1)) return function_(trail, values);
    if (value.is_nested()) return map_entries(values, trail);
    const NonTensorNode& leaf = as_non_tensor(value.node());
    Header header = result_header(leaf.header, trail);
    if (!leaf.is_stack()) return non_tensor(leaf.front(), std::move(header));
    return non_tensor(leaf::copy(leaf.array()), std::move(header));
  }

  Values counterparts(const Values& nodes, const Entries& entries, size_t slot,
                      const Trail& trail) const {
    Values values{entries.value(slot)};
    for (const Value& other : c10::ArrayRef<Value>(nodes).slice(1)) {
      if (other.defined() && !other.is_nested()) {
        fail(ErrorKind::Value, "apply: another tensordict has ", other.description(),
             " in place of the one that holds ", trail);
      }
      const Value* found =
          other.defined() ? other.node()->entries().find_matching(entries, slot) : nullptr;
      if (found == nullptr && !options_.allow_missing)
        fail_missing("apply", trail.path(), other.node()->entries());
      values.push_back(found != nullptr ? *found : Value());
    }
    return values;
  }

  Header result_header(Header header, const Trail& trail) const {
    if (options_.batch) {
      header.batch = *options_.batch;
      header.names = {};
    }
    if (options_.device) header.device = *options_.device;
    if (options_.names) header.names = trail.depth() == 0 ? *options_.names : Names();
    return header;
  }

  LeafFunction function_;
  const ApplyOptions& options_;
};

}  // namespace

TensorDict apply(const TensorDict& td, c10::ArrayRef<TensorDict> others, LeafFunction function,
                 const ApplyOptions& options) {
  if (td->kind() == Node::Kind::NonTensor) return copy(td);
  if (options.batch) check_sizes("apply", *options.batch);
  Values nodes{td};
  nodes.append(others.begin(), others.end());
  return Applier(function, options).map_entries(nodes, Trail());
}

TensorDict apply(const TensorDict& td, c10::function_ref<Tensor(const Tensor&)> function) {
  return apply(
      td, {},
      [&](const Trail&, c10::ArrayRef<Value> values) { return function(values[0].tensor()); },
      {.drop_empty = DropEmpty::Never});
}

}  // namespace tensorgrove
