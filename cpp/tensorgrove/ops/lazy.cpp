#include "tensorgrove/ops/lazy.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/non_tensor.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/detail/validate.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/join.h"

namespace tensorgrove {
namespace {

thread_local size_t open_stacks = 0;

/// Checks `members`, and in the same pass replaces each store among them by its holdable form.
Header stacked_header(std::vector<TensorDict>& members, size_t dim, Object tag, const Name& name) {
  const TensorDict front = members.front();
  const Header& first = front->header;
  Header header{
      .batch = first.batch, .names = first.names, .device = first.device, .tag = std::move(tag)};
  const size_t rank = first.batch.size();
  if (dim > rank || rank >= kMaxDepth)
    fail(ErrorKind::Runtime, "lazy_stack: cannot stack the batch size ", ShapeRef(first.batch),
         " along dimension ", dim);
  for (size_t at = 0; at < members.size(); ++at) {
    if (members[at]->is_store()) members[at] = holdable(members[at]);
    const Header& own = members[at]->header;
    if (members[at]->kind() == Node::Kind::NonTensor)
      fail(ErrorKind::Runtime, "lazy_stack: item ", at, " is non-tensor data, not a tensordict");
    if (own.batch.size() != rank) {
      fail(ErrorKind::Runtime, "lazy_stack: item ", at, " is a tensordict of batch size ",
           ShapeRef(own.batch), ", but that of item 0 is ", ShapeRef(first.batch));
    }
    for (size_t i = 0; i < rank; ++i) {
      if (!same_size(own.batch[i], header.batch[i])) header.batch[i] = kRagged;
    }
    if (own.device != header.device) header.device.reset();
    if (!header.names.agrees(own.names, rank)) header.names = {};
  }
  header.batch.insert(header.batch.begin() + dim, static_cast<int64_t>(members.size()));
  header.names = header.names.with_dim(dim, name);
  return header;
}

void check_member(const TensorDict& td, const TensorDict& member, bool is_first) {
  const size_t dim = td->members()->dim;
  const Header& header = td->header;
  if (!Value(member).is_nested())
    fail(ErrorKind::Type, "insert: expected a tensordict, got non-tensor data");
  static const Key label = "member";
  check_nesting("insert", *td, Trail(Trail(), label), *member);
  if (is_first && td.dim() == 1) return;
  const Shape expected = without_dim(header.batch, dim);
  const auto fits = [](const SymInt& wanted, const SymInt& size) {
    return is_ragged(wanted) || wanted == size;
  };
  if (!std::ranges::equal(expected, member.batch_size(), fits)) {
    fail(ErrorKind::Value, "insert: the members have batch size ", ShapeRef(expected),
         ", but the new one has ", ShapeRef(member.batch_size()));
  }
  if (header.device && member->header.device != header.device)
    fail(ErrorKind::Value, "insert: the new member is not on the stack's device, ", *header.device);
}

TensorDict dense_below(const TensorDict& td, const Trail& trail) {
  if (td->is_store()) return dense_below(loaded(td), trail);
  if (td->is_lazy()) {
    const Lazy lazy(td);
    Header header = lazy.header();
    header.tag = dense_tag(header.tag);
    if (lazy.size() == 0) return make_node(std::move(header));
    std::vector<TensorDict> members = lazy.members();
    for (TensorDict& member : members) member = dense_below(member, trail);
    TensorDict result = stack(members, static_cast<int64_t>(lazy.dim()));
    if (header.tag) result->header.tag = header.tag;
    if (!header.names.empty()) set_names(result, header.names.list(td.dim()));
    return result;
  }
  if (std::ranges::none_of(td->entries().values(), &Value::is_nested)) return td;
  Entries entries = td->entries();
  bool changed = false;
  for_each_entry(entries, trail, [&](const Trail& here, Value& value) {
    if (!value.is_nested()) return;
    TensorDict child = dense_below(value.node(), here);
    changed = changed || !child.is(value.node());
    value = std::move(child);
  });
  return changed ? make_node(td->header, std::move(entries)) : td;
}

}  // namespace

Lazy::Lazy(const TensorDict& td) : members_(td->members()), header_(td->header) {
  if (members_ == nullptr) fail(ErrorKind::Type, "expected a lazy stack, got a dense tensordict");
  if (dim() >= td.dim() || (size() > 0 && td.batch_size()[dim()] != static_cast<int64_t>(size())))
    fail(ErrorKind::Runtime, "a lazy stack of ", size(), " members cannot have the batch size ",
         ShapeRef(td.batch_size()));
  if (open_stacks >= kMaxDepth)
    fail(ErrorKind::Value, "lazy stacks nest deeper than the limit of ", kMaxDepth, " levels");
  ++open_stacks;
}

Lazy::~Lazy() { --open_stacks; }

TensorDict Lazy::with(std::vector<TensorDict> members) const {
  return make_lazy(std::move(members), dim(), header_, name());
}

TensorDict Lazy::map(c10::function_ref<TensorDict(const TensorDict&)> function) const {
  return with(c10::fmap(members(), function));
}

std::vector<Value> Lazy::split(const char* op, const Trail& trail, const Value& value) const {
  const bool is_for_all =
      !value.defined() || (value.is_tensor() && leaf::is_unbatched(value.tensor()));
  if (is_for_all) return std::vector(size(), value);
  const Shape shape =
      value.is_tensor() ? leaf::shape_of(value.tensor()) : value.node().batch_size();
  if (shape.size() > dim() && shape[dim()] == static_cast<int64_t>(size())) {
    if (value.is_node()) {
      const std::vector<TensorDict> parts = unbind(value.node(), static_cast<int64_t>(dim()));
      return {parts.begin(), parts.end()};
    }
    const std::vector<Tensor> parts = leaf::unbind(leaf::Router(), value.tensor(), dim());
    return {parts.begin(), parts.end()};
  }
  if (value.is_non_tensor() && !as_non_tensor(value.node()).is_stack()) {
    std::vector<Value> copies(size());
    for (Value& copy : copies)
      copy = non_tensor(as_non_tensor(value.node()).front(), {.tag = value.node()->header.tag});
    return copies;
  }
  const ShapeRef head = ShapeRef(header_.batch).slice(0, dim() + 1);
  if (value.is_tensor() || shape.size() > dim() || is_ragged(head)) {
    fail(ErrorKind::Runtime, op, ": ", trail.depth() > 0 ? c10::str("entry ", trail) : "the value",
         " has shape ", ShapeRef(shape), ", which does not start with the batch size ",
         ShapeRef(header_.batch));
  }
  return split(op, trail, fit(op, {.batch = to_shape(head)}, trail, value));
}

TensorDict make_lazy(std::vector<TensorDict> members, size_t dim, Header header, const Name& name) {
  TensorDict td = make_node(members.empty() ? std::move(header)
                                            : stacked_header(members, dim, header.tag, name));
  td->set_members({.list = std::move(members), .dim = dim});
  return td;
}

TensorDict lazy_stack(std::vector<TensorDict> parts, int64_t dim, const LazyOptions& options) {
  if (parts.empty()) fail(ErrorKind::Runtime, "lazy_stack: needs at least one tensordict");
  if (parts.front()->kind() == Node::Kind::NonTensor) return stack(parts, dim);
  const size_t along = wrap_dim("lazy_stack", dim, parts.front().dim() + 1, ErrorKind::Runtime);
  const Object tag = parts.front()->header.tag;
  const bool keeps_class =
      tensorclass_of(tag) != nullptr &&
      std::ranges::all_of(parts, [&](const TensorDict& part) { return part->header.tag.is(tag); });
  TensorDict td =
      make_lazy(std::move(parts), along, {.tag = keeps_class ? tag : Object()}, options.name);
  if (options.strict_shape && is_ragged(td.batch_size()))
    fail(ErrorKind::Runtime, "lazy_stack: the batch sizes differ, which gives ",
         ShapeRef(td.batch_size()));
  return td;
}

TensorDict empty_lazy_stack(Header members, int64_t dim, const Name& name) {
  check_sizes("batch_size", members.batch);
  const size_t along = wrap_dim("lazy_stack", dim, members.batch.size() + 1, ErrorKind::Runtime);
  members.batch.insert(members.batch.begin() + along, 0);
  members.names = members.names.with_dim(along, name);
  return make_lazy({}, along, std::move(members));
}

TensorDict to_lazystack(const TensorDict& td, int64_t dim) {
  const size_t along = wrap_dim("to_lazystack", dim, td.dim());
  if (!Value(td).is_nested() || (td->is_lazy() && td->members()->dim == along)) return td;
  Header header = td->header;
  if (tensorclass_of(header.tag) == nullptr && !td->is_lazy()) header.tag = {};
  return make_lazy(unbind(td, dim), along, header, header.names[along]);
}

void insert(const TensorDict& td, int64_t position, c10::ArrayRef<TensorDict> members) {
  const bool is_leaf = td->kind() == Node::Kind::NonTensor && td.dim() > 0;
  const auto [count, dim] = [&] {
    if (is_leaf) return std::pair(length_of("insert", td, 0), size_t{0});
    const Lazy lazy(td);
    return std::pair(static_cast<int64_t>(lazy.size()), lazy.dim());
  }();
  if (is_locked(td))
    fail(ErrorKind::Runtime, "insert: cannot add to a locked stack. Call unlock_() first.");
  if (members.empty()) return;
  position = std::clamp<int64_t>(position < 0 ? position + count : position, 0, count);
  if (is_leaf) {
    const TensorDict rows = stack(members);
    // Stacking can compare objects, and so run code that changes `td`.
    position = std::min(position, length_of("insert", td, 0));
    return as_non_tensor(td).insert(position, as_non_tensor(rows).array());
  }
  for (const TensorDict& member : members) check_member(td, member, count == 0);
  std::vector<TensorDict> held = c10::fmap(members, holdable);
  Header header = count == 0 ? stacked_header(held, dim, {}, td->header.names[dim]) : td->header;
  header.batch[dim] = count + std::ssize(members);

  for (const TensorDict& member : held) td->insert_member(position++, member);
  td->set_header(header);
}

TensorDict dense(const TensorDict& td) { return dense_below(td, Trail()); }

bool is_locked(const TensorDict& td) {
  if (td->locked() || !td->is_lazy()) return td->locked();
  const Lazy lazy(td);
  return lazy.size() > 0 && std::ranges::all_of(lazy.members(), is_locked);
}

TensorDict linked_as(const TensorDict& td, const Object& tag) {
  if (!Value(td).is_nested()) fail(ErrorKind::Type, "expected a tensordict, got non-tensor data");
  if (td->is_store()) return as_store(td).held(tag);
  if (!td->is_lazy()) return TensorDict(make_ref<Node>(*td, tag));
  // Indexing returns the members themselves, so they need the class too.
  const bool has_fields = tag.schema() != nullptr || td->header.tag.schema() != nullptr;
  TensorDict linked = Lazy(td).map(
      [&](const TensorDict& member) { return has_fields ? linked_as(member, tag) : member; });
  linked->header.tag = tag;
  return linked;
}

}  // namespace tensorgrove
