#include "tensorgrove/ops/admit.h"

#include <algorithm>

#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/walk.h"

namespace tensorgrove {
namespace {

[[noreturn]] void fail_shape(const char* op, const Trail& trail, ShapeRef shape, ShapeRef batch) {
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

/// A header to be installed once every change is known to be valid.
using Changes = std::vector<std::pair<TensorDict, Header>>;

void apply_changes(Changes& changes) {
  for (auto& [td, header] : changes) {
    td->set_header(header);
    if (td->kind() != Node::Kind::NonTensor || !concrete(td.batch_size())) continue;
    NonTensorNode& leaf = as_non_tensor(td);
    leaf.set_array(leaf.array());
  }
}

void plan_batch_size(const TensorDict& td, ShapeRef batch, const Trail& trail, Changes& changes) {
  if (td->kind() == Node::Kind::NonTensor && as_non_tensor(td).is_stack()) {
    fail_shape("batch_size", trail, td.batch_size(), batch);
  }
  if (td->is_lazy()) {
    fail(ErrorKind::Runtime, "batch_size: that of a lazy stack",
         trail.depth() > 0 ? c10::str(", at ", trail, ",") : "",
         " follows from its members. Call contiguous() first.");
  }
  Header header = td->header;
  header.batch = to_shape(batch);
  header.names = Names(header.names.list(batch.size()));
  changes.emplace_back(td, std::move(header));
  const Entries entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Trail here(trail, entries.key(i));
    const Value& value = entries.value(i);
    if (value.is_tensor()) {
      check_tensor("batch_size", here, value.tensor(), batch);
    } else if (!starts_with(value.shape(), batch)) {
      plan_batch_size(value.node(), batch, here, changes);
    }
  }
}

void plan_names(const TensorDict& td, const Names& head, size_t rank, const Trail& trail,
                Changes& changes) {
  Header& header = changes.emplace_back(td, td->header).second;
  header.names = header.names.with_head(rank, head, rank);
  if (td->is_lazy()) {
    const Lazy lazy(td);
    const bool is_named = lazy.dim() < rank;
    for (const TensorDict& member : lazy.members())
      plan_names(member, is_named ? head.without_dim(lazy.dim()) : head, is_named ? rank - 1 : rank,
                 trail, changes);
    return;
  }
  const Entries& entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries.value(i).is_node())
      plan_names(entries.value(i).node(), head, rank, Trail(trail, entries.key(i)), changes);
  }
}

void set_device(const TensorDict& td, std::optional<at::Device> device) {
  Header header = td->header;
  header.device = device;
  td->set_header(header);
}

/// The longest shape that all entries start with, or nothing if no entry constrains it.
std::optional<Shape> common_prefix(const TensorDict& td, const Trail& trail) {
  if (td->is_lazy()) return td.batch_size();
  std::optional<Shape> prefix;
  const Entries& entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Value& value = entries.value(i);
    std::optional<Shape> own;
    if (value.is_nested()) {
      own = common_prefix(value.node(), Trail(trail, entries.key(i)));
    } else if (value.is_tensor()) {
      if (!leaf::is_unbatched(value.tensor())) own = leaf::shape_of(value.tensor());
    } else if (as_non_tensor(value.node()).is_stack()) {
      own = to_shape(value.shape());
    }
    if (!own) continue;
    own->erase(std::ranges::find_if(*own, [](const SymInt& size) { return is_ragged(size); }),
               own->end());
    if (!prefix) prefix = own;
    prefix->erase(std::ranges::mismatch(*prefix, *own).in1, prefix->end());
  }
  return prefix;
}

void grow_batch_sizes(const TensorDict& td, size_t max_dims, bool keeps_long, const Trail& trail) {
  if (trail.depth() > 0 && (td->is_lazy() || (keeps_long && td.dim() >= max_dims))) return;
  if (std::optional<Shape> batch = common_prefix(td, trail)) {
    batch->resize(std::min(batch->size(), max_dims));
    set_batch_size(td, *batch);
  }
  if (td->is_lazy()) return;
  const Entries entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries.value(i).is_nested())
      grow_batch_sizes(entries.value(i).node(), max_dims, keeps_long, Trail(trail, entries.key(i)));
  }
}

}  // namespace

Value fit(const char* op, const Header& parent, const Trail& trail, Value value) {
  if (value.is_tensor()) {
    const Tensor& tensor = value.tensor();
    check_tensor(op, trail, tensor, parent.batch);
    if (parent.device && tensor.device() != *parent.device) {
      value = leaf::naming_entry(
          op, trail, [&] { return leaf::to(leaf::Router(), tensor, {.device = parent.device}); });
    }
    if (leaf::is_unbatched(tensor)) return leaf::standing_for(tensor, parent.batch);
    return value;
  }
  const TensorDict& child = value.node();
  const Header& own = child->header;
  if (starts_with(own.batch, parent.batch) && !needs_names(parent, own) &&
      (!parent.device || own.device == parent.device)) {
    return value;
  }
  if (value.is_non_tensor()) return fit_non_tensor(op, parent, trail, child);
  if (value.is_lazy()) return fit_lazy(op, parent, trail, child);

  // A container that only we hold, such as one just made from a dict, is reused.
  const bool reused = child->unique() && !child->locked() && &child->body() == &*child;
  Header header = fitted_header(parent, own);
  Entries entries = reused ? child->replace({}) : child->entries();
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
  // Level by level and without repeats, so that shared children cannot make it exponential.
  c10::SmallVector<const Node*, 8> level{&child};
  for (size_t depth = trail.depth(); !level.empty(); ++depth) {
    c10::SmallVector<const Node*, 8> below;
    for (const Node* node : level) {
      if (&node->body() == &parent.body())
        fail(ErrorKind::Value, op, ": entry ", trail, " would make the tensordict contain itself");
      if (depth >= kMaxDepth && (node->is_lazy() || !node->entries().empty())) trail.too_deep();
      node->for_each_child([&](const TensorDict& inner) {
        if (inner->kind() != Node::Kind::NonTensor) below.push_back(&*inner);
      });
    }
    std::ranges::sort(below);
    below.erase(std::ranges::unique(below).begin(), below.end());
    level = std::move(below);
  }
}

Value admit(const char* op, const Node& parent, const Trail& trail, Value value) {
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

void set_batch_size(const TensorDict& td, ShapeRef batch) {
  if (same_shape(td.batch_size(), batch)) return;
  check_sizes("batch_size", batch);
  Changes changes;
  plan_batch_size(td, batch, Trail(), changes);
  apply_changes(changes);
}

TensorDict auto_batch_size_(const TensorDict& td, size_t max_dims, bool keeps_long) {
  grow_batch_sizes(td, max_dims, keeps_long, Trail());
  return td;
}

void set_names(const TensorDict& td, std::vector<Name> names) {
  const size_t rank = td.dim();
  if (names.size() != rank) {
    fail(ErrorKind::Value, "names: got ", names.size(), " names for the batch size ",
         ShapeRef(td.batch_size()));
  }
  Changes changes;
  plan_names(td, Names(std::move(names)), rank, Trail(), changes);
  apply_changes(changes);
}

TensorDict clear_device_(const TensorDict& td) {
  for (const TensorDict& node : nodes_of(td)) set_device(node, std::nullopt);
  return td;
}

TensorDict auto_device_(const TensorDict& td) {
  for (const TensorDict& node : nodes_of(td)) {
    const std::vector<Tensor> tensors = tensors_of(node);
    if (tensors.empty()) continue;
    const at::Device device = tensors.front().device();
    const bool agree = std::ranges::all_of(
        tensors, [&](const Tensor& tensor) { return tensor.device() == device; });
    set_device(node, agree ? std::optional(device) : std::nullopt);
  }
  return td;
}

}  // namespace tensorgrove
