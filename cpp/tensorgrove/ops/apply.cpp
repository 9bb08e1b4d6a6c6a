#include "tensorgrove/ops/apply.h"

#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove {
namespace {

using Values = c10::SmallVector<Value, 3>;

class Applier {
 public:
  Applier(LeafFunction function, const ApplyOptions& options, c10::ArrayRef<Value> operands)
      : function_(function), options_(options) {
    for (const Value& operand : operands) is_paired_.push_back(!operand.is_tensor());
  }

  /// `nodes` holds a container or an undefined value for each paired operand.
  TensorDict map_node(const Values& nodes, const Trail& trail, bool may_drop = true) const {
    const TensorDict& model = first_of(nodes).node();
    if (model->is_store()) return map_store(nodes, trail, may_drop);
    TensorDict result = model->is_lazy() && !options_.batch ? map_members(model, nodes, trail)
                                                            : map_entries(model, nodes, trail);
    const DropEmpty drop = may_drop ? options_.drop_empty : DropEmpty::Never;
    const bool is_dropped = drop != DropEmpty::Never && has_no_entries(result) &&
                            (drop == DropEmpty::Always || !has_no_entries(model));
    return is_dropped ? TensorDict() : result;
  }

 private:
  const Value& first_of(c10::ArrayRef<Value> values) const {
    size_t at = 0;
    while (!is_paired_[at] || !values[at].defined()) ++at;
    return values[at];
  }

  TensorDict map_store(Values nodes, const Trail& trail, bool may_drop) const {
    Value& store = nodes[&first_of(nodes) - nodes.data()];
    if (options_.on_store && nodes.front().defined()) {
      options_.on_store(nodes);
      return make_node(store.node()->header);
    }
    store = loaded(store.node());
    return map_node(nodes, trail, may_drop);
  }

  static bool has_no_entries(const TensorDict& td) {
    return td->is_lazy() ? std::ranges::all_of(Lazy(td).members(), has_no_entries)
                         : outlined(td)->entries().empty();
  }

  TensorDict map_members(const TensorDict& model, const Values& nodes, const Trail& trail) const {
    const Lazy lazy(model);
    std::vector<Values> parts(lazy.size());
    for (const Value& node : nodes) {
      const bool is_whole =
          node.is_tensor() && std::cmp_less_equal(node.tensor().dim(), lazy.dim());
      const std::vector<Value> pieces =
          is_whole ? std::vector(lazy.size(), node) : lazy.split(options_.op, trail, node);
      for (size_t at = 0; at < parts.size(); ++at) parts[at].push_back(pieces[at]);
    }
    Applier unnamed = *this;
    unnamed.sets_names_ = false;
    TensorDict result = lazy.with(c10::fmap(parts, [&](const Values& part) {
      return unnamed.map_node(part, trail, /*may_drop=*/false);
    }));
    if (options_.names && sets_names_ && trail.depth() == 0)
      set_names(result, options_.names->list(result.dim()));
    return result;
  }

  TensorDict map_entries(const TensorDict& model, const Values& nodes, const Trail& trail) const {
    const Header header = model->header;
    c10::SmallVector<Entries, 2> sides(nodes.size());
    for (size_t at = 0; at < nodes.size(); ++at) {
      if (!is_paired_[at] || !nodes[at].defined()) continue;
      if (!nodes[at].is_nested()) fail_kinds(trail, nodes[at]);
      sides[at] = entries_of(options_.op, nodes[at].node(), trail);
    }
    Entries entries = keys_to_visit(sides, trail);
    TensorDict result = make_node(result_header(header, model->is_lazy(), trail));
    Values values = nodes;
    for (size_t i = 0; i < entries.size(); ++i) {
      const Trail here(trail, entries.key(i));
      bool is_complete = true;
      const Value* found = nullptr;
      for (size_t at = 0; at < nodes.size(); ++at) {
        if (!is_paired_[at]) continue;
        const Entries& side = sides[at];
        found = side.find_matching(entries, i);
        if (nodes.size() > 1) values[at] = found != nullptr ? *found : Value();
        if (found == nullptr && at > 0 && is_required(values[0]))
          fail_missing(options_.op, here.path(), side);
        is_complete = is_complete && found != nullptr;
      }
      if (!is_complete && options_.pairing == Pairing::Intersection) continue;
      // A lone operand is passed where it lies in the snapshot, which saves counting a reference.
      const c10::ArrayRef<Value> given =
          nodes.size() > 1 ? c10::ArrayRef<Value>(values) : c10::ArrayRef<Value>(found, 1);
      Value mapped = map_value({.trail = here, .header = header}, given);
      if (mapped.is_tensor() && given[0].is_tensor() && leaf::is_unbatched(given[0].tensor()) &&
          !leaf::is_unbatched(mapped.tensor()))
        mapped = leaf::call_host("_around", {given[0].tensor(), mapped.tensor()});
      if (mapped.defined() && !fits_already(result->header, mapped))
        mapped = fit(options_.op, result->header, here, std::move(mapped));
      entries.value(i) = std::move(mapped);
      if (entries.value(i).is_nested())
        check_nesting(options_.op, *result, here, *entries.value(i).node());
    }
    entries.compact();
    result->replace(std::move(entries));
    return result;
  }

  Entries keys_to_visit(c10::ArrayRef<Entries> sides, const Trail& trail) const {
    Entries entries = sides.front().blank();
    if (options_.pairing != Pairing::Same && options_.pairing != Pairing::Union) return entries;
    for (const Entries& side : sides.slice(1)) {
      for (size_t i = 0; i < side.size(); ++i) {
        if (entries.find_matching(side, i) != nullptr) continue;
        if (options_.pairing == Pairing::Union)
          entries.append(side.key(i), {});
        else if (is_required(side.value(i)))
          fail_missing(options_.op, Trail(trail, side.key(i)).path(), entries);
      }
    }
    return entries;
  }

  bool is_leaf(const Value& value) const {
    return value.is_tensor() || (options_.is_leaf && options_.is_leaf(value));
  }

  /// Whether every container must have this entry. Non-tensor data that is only copied need not.
  bool is_required(const Value& value) const {
    if (options_.pairing != Pairing::First && options_.pairing != Pairing::Same) return false;
    if (!value.is_non_tensor() || options_.call_on_nested) return true;
    // A tensorclass has no entry for a field that is none.
    return is_leaf(value) && (options_.pairing == Pairing::First || !is_none(value));
  }

  [[noreturn]] void fail_kinds(const Trail& trail, const Value& odd) const {
    fail(ErrorKind::Value, options_.op, ": ",
         trail.depth() > 0 ? c10::str("entry ", trail) : "an operand", " is ", odd.description(),
         " in one place and a tensordict in another");
  }

  Value map_value(const Site& site, c10::ArrayRef<Value> values) const {
    const Value& value = first_of(values);
    if (is_leaf(value) || (options_.call_on_nested && site.trail.depth() == 1))
      return function_(site, values);
    if (value.is_nested()) return map_node(Values(values.begin(), values.end()), site.trail);
    const NonTensorNode& leaf = as_non_tensor(value.node());
    Header header = result_header(leaf.header, false, site.trail);
    if (!leaf.is_stack()) return non_tensor(leaf.front(), std::move(header));
    return non_tensor(leaf::copy(leaf.array()), std::move(header));
  }

  Header result_header(Header header, bool was_lazy, const Trail& trail) const {
    if (was_lazy) header.tag = dense_tag(header.tag);
    if (options_.batch) {
      header.batch = *options_.batch;
      header.names = {};
    }
    if (options_.device) header.device = *options_.device;
    if (options_.names)
      header.names = trail.depth() == 0 && sets_names_ ? *options_.names : Names();
    return header;
  }

  LeafFunction function_;
  const ApplyOptions& options_;
  /// For each operand, whether it is a container.
  c10::SmallVector<bool, 4> is_paired_;
  /// Off for the members of a lazy stack, which is named as a whole.
  bool sets_names_ = true;
};

}  // namespace

TensorDict apply(const TensorDict& td, c10::ArrayRef<Value> others, LeafFunction function,
                 const ApplyOptions& options) {
  if (td->kind() == Node::Kind::NonTensor) return copy(td);
  if (options.batch) check_sizes(options.op, *options.batch);
  Values nodes{td};
  nodes.append(others.begin(), others.end());
  return Applier(function, options, nodes).map_node(nodes, Trail());
}

TensorDict apply_op(const TensorDict& td, c10::ArrayRef<Value> others, LeafFunction function,
                    ApplyOptions options) {
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) {
    return leaf::naming_entry(options.op, site.trail, [&] { return function(site, values); });
  };
  options.drop_empty = DropEmpty::Never;
  return apply(td, others, on_leaf, options);
}

TensorDict apply(const TensorDict& td, c10::function_ref<Tensor(const Tensor&)> function,
                 const char* op) {
  const auto on_leaf = [&](const Site&, c10::ArrayRef<Value> values) -> Value {
    return function(values[0].tensor());
  };
  return apply_op(td, {}, on_leaf, {.op = op});
}

TensorDict filter(const TensorDict& td, c10::function_ref<bool(const Site&, const Value&)> keep,
                  DropEmpty drop_empty) {
  const auto on_leaf = [&](const Site& site, c10::ArrayRef<Value> values) {
    return keep(site, values[0]) ? values[0] : Value();
  };
  TensorDict kept =
      apply(td, {}, on_leaf, {.op = "filter", .drop_empty = drop_empty, .is_leaf = is_any_leaf});
  return kept.defined() ? kept : empty(td);
}

}  // namespace tensorgrove
