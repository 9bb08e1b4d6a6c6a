#include "tensorgrove/ops/detail/validate.h"

#include <algorithm>

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/detail/moving.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"

namespace tensorgrove {
namespace {

bool needs_names(const Header& parent, const Header& child) {
  return !parent.names.empty() && !parent.names.agrees(child.names, parent.batch.size());
}

Header fitted_header(const Header& parent, Header header) {
  const size_t rank = parent.batch.size();
  if (!starts_with(header.batch, parent.batch)) {
    if (!starts_with(parent.batch, header.batch)) header.names = {};
    header.batch = parent.batch;
  }
  if (needs_names(parent, header)) header.names = header.names.with_head(rank, parent.names, rank);
  if (parent.device) header.device = parent.device;
  return header;
}

TensorDict fit_non_tensor(const char* op, const Header& parent, const Trail& trail,
                          const TensorDict& child) {
  const NonTensorNode& leaf = as_non_tensor(child);
  Header header = fitted_header(parent, leaf.header);
  if (same_shape(header.batch, leaf.header.batch) && leaf.has_layout())
    return non_tensor(leaf.array(), std::move(header));
  if (leaf.is_stack()) fail_shape(op, trail, leaf.header.batch, parent.batch);
  return non_tensor(leaf.front(), std::move(header));
}

TensorDict fit_lazy(const char* op, const Header& parent, const Trail& trail,
                    const TensorDict& child) {
  if (!starts_with(child.batch_size(), parent.batch))
    fail_shape(op, trail, child.batch_size(), parent.batch);
  TensorDict fitted = copy(parent.device ? to(child, {.device = parent.device}) : child);
  if (needs_names(parent, fitted->header))
    set_names(fitted, fitted_header(parent, fitted->header).names.list(fitted.dim()));
  return fitted;
}

}  // namespace

void fail_shape(const char* op, const Trail& trail, ShapeRef shape, ShapeRef batch) {
  fail(ErrorKind::Runtime, op, ": entry ", trail, " has shape ", shape,
       ", which does not start with the batch size ", batch);
}

void check_tensor(const char* op, const Trail& trail, const Tensor& tensor, ShapeRef batch) {
  if (batch.empty() || (!tensor.is_nested() && starts_with(tensor.sym_sizes(), batch))) return;
  const Shape shape = leaf::shape_of(tensor);
  const bool is_jagged_batch =
      tensor.layout() == at::kJagged && starts_with(tensor.sym_sizes(), batch);
  if (!starts_with(shape, batch) && !is_jagged_batch && !leaf::is_unbatched(tensor))
    fail_shape(op, trail, shape, batch);
}

Value fit(const char* op, const Header& parent, const Trail& trail, Value value) {
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    check_tensor(op, trail, tensor, parent.batch);
    if (parent.device && tensor.device() != *parent.device) {
      value = leaf::naming_entry(
          op, trail, [&] { return leaf::to(leaf::Router(), tensor, {.device = parent.device}); });
    }
    if (leaf::is_unbatched(tensor)) return leaf::with_batch_size(tensor, parent.batch);
    return value;
  }
  const TensorDict& child = value.node();
  const Header& own = child->header;
  if (starts_with(own.batch, parent.batch) && !needs_names(parent, own) &&
      (!parent.device || own.device == parent.device)) {
    return child->is_store() ? holdable(child) : std::move(value);
  }
  if (child->is_store())
    return fit(op, parent, trail, as_store(child).read(Path(), Copy::ReadOnly));
  if (value.is_non_tensor()) return fit_non_tensor(op, parent, trail, child);
  if (value.is_lazy()) return fit_lazy(op, parent, trail, child);

  // A container with no other owner, such as one just made from a dict, is changed in place.
  const bool reused = child->unique() && !child->locked() && &child->owner() == &*child;
  Header header = fitted_header(parent, own);
  const auto fits = [&](const Value& entry) { return fits_already(header, entry); };
  if (reused && std::ranges::all_of(child->entries().values(), fits)) {
    child->header = std::move(header);
    return value;
  }
  Entries entries = reused ? child->replace({}) : child->entries();
  if (parent.device) move_together(op, entries, *parent.device, trail);
  for (size_t i = 0; i < entries.size(); ++i) {
    entries.value(i) = fit(op, header, Trail(trail, entries.key(i)), std::move(entries.value(i)));
  }
  if (!reused) return make_node(std::move(header), std::move(entries));
  child->header = std::move(header);
  child->replace(std::move(entries));
  return value;
}

bool clears_field(const Node& parent, const Value& value) {
  return is_none(value) && tensorclass_of(parent.header.tag) != nullptr;
}

bool is_none(const Value& value) {
  if (!value.is_non_tensor()) return false;
  const NonTensorNode& leaf = as_non_tensor(value.node());
  return !leaf.is_stack() && !leaf.front();
}

void check_nesting(const char* op, const Node& parent, const Trail& trail, const Node& child) {
  if (&child.owner() != &parent.owner() && trail.depth() < kMaxDepth && child.has_entries() &&
      std::ranges::none_of(child.entries().values(), &Value::is_nested))
    return;
  // Level by level and without repeats, so that shared children cannot make it exponential.
  c10::SmallVector<const Node*, 8> level{&child};
  for (size_t depth = trail.depth(); !level.empty(); ++depth) {
    c10::SmallVector<const Node*, 8> below;
    for (const Node* node : level) {
      if (&node->owner() == &parent.owner())
        fail(ErrorKind::Value, op, ": entry ", trail, " would make the tensordict contain itself");
      if (depth >= kMaxDepth && (!node->has_entries() || !node->entries().empty()))
        trail.too_deep();
      node->for_each_child([&](const TensorDict& inner) {
        if (inner->kind() != Node::Kind::NonTensor) below.push_back(&*inner);
      });
    }
    std::ranges::sort(below);
    below.erase(std::ranges::unique(below).begin(), below.end());
    level = std::move(below);
  }
}

Value validate_entry(const char* op, const Node& parent, const Trail& trail, Value value) {
  if (!value.defined())
    fail(ErrorKind::Value, op, ": the value for entry ", trail, " is undefined");
  if (const Schema* schema = tensorclass_of(parent.header.tag);
      schema != nullptr && !schema->has(trail.key())) {
    const std::string hint = suggest(trail.key(), schema->fields);
    fail(ErrorKind::Attribute, op, ": ", trail, " is no field of ", parent.header.tag.class_name(),
         ". ", hint);
  }
  if (value.is_nested()) check_nesting(op, parent, trail, *value.node());
  return fit(op, parent.header, trail, std::move(value));
}

void adopt_names(const TensorDict& parent, const Value& child) {
  if (!child.is_nested() || child.node()->header.names.empty() || !parent->header.names.empty())
    return;
  std::vector<Name> names = child.node()->header.names.list(parent.dim());
  if (!Names(names).empty()) set_names(parent, std::move(names));
}

}  // namespace tensorgrove
