#include "tensorgrove/core/node.h"

#include "tensorgrove/core/sharing.h"
#include "tensorgrove/core/store.h"

namespace tensorgrove {

Node::Node(Node& source, Object tag)
    : header(source.header),
      owner_(source.owner_),
      kept_owner_(source.owner_),
      next_alias_(source.next_alias_),
      previous_alias_(&source) {
  header.tag = std::move(tag);
  next_alias_->previous_alias_ = this;
  source.next_alias_ = this;
}

// NOLINTNEXTLINE(bugprone-exception-escape): as declared
Node::~Node() {
  if (owner_ == this) count_edges(-1);
  leave_aliases();
}

void Node::leave_aliases() {
  next_alias_->previous_alias_ = previous_alias_;
  previous_alias_->next_alias_ = next_alias_;
  next_alias_ = previous_alias_ = owner_ = this;
  kept_owner_ = {};
}

void Node::fail_no_entries() const {
  fail(ErrorKind::Runtime, "this needs a dense tensordict, but got a ",
       is_lazy() ? "lazy stack. Call contiguous()." : "store. Call to_tensordict().");
}

void Node::count_edge(const TensorDict& child, int change) const {
  if (locked() && child.defined()) child->owner_->locked_parents_ += change;
}

void Node::count_edges(int change) const {
  if (locked()) for_each_child([&](const TensorDict& child) { count_edge(child, change); });
}

void Node::for_each_child(c10::function_ref<void(const TensorDict&)> action) const {
  for (const Value& value : owner_->entries_.values()) {
    if (value.is_node()) action(value.node());
  }
  if (!members_) return;
  for (const TensorDict& member : members_->list) action(member);
}

Value Node::put(const Key& key, Value value) {
  if (!has_entries()) fail_no_entries();
  count_edge(value.node(), +1);
  Value old = owner_->entries_.put(key, std::move(value));
  count_edge(old.node(), -1);
  return old;
}

Value Node::erase(const Key& key) {
  Value old = owner_->entries_.erase(key);
  count_edge(old.node(), -1);
  return old;
}

Value Node::vacate(const Key& key) {
  Value old = owner_->entries_.vacate(key);
  count_edge(old.node(), -1);
  return old;
}

Entries Node::replace(Entries entries) {
  if (!has_entries() && (is_store() || !entries.empty())) fail_no_entries();
  if (owner_->entries_.holes() > 0) owner_->entries_.compact();
  entries.unshare();
  count_edges(-1);
  Entries old = std::exchange(owner_->entries_, std::move(entries));
  count_edges(+1);
  return old;
}

void Node::set_members(Members members) {
  if (kind_ == Kind::NonTensor || next_alias_ != this)
    fail(ErrorKind::Type, "this tensordict cannot become a lazy stack");
  const Entries old_entries = replace({});
  count_edges(-1);
  const auto old_members = std::exchange(members_, std::make_shared<Members>(std::move(members)));
  kind_ = Kind::Lazy;
  next_generation();
  count_edges(+1);
}

void Node::insert_member(size_t position, TensorDict member) {
  if (members_.use_count() > 1) members_ = std::make_shared<Members>(*members_);
  count_edge(member, +1);
  if (position < members_->list.size()) next_generation();
  members_->list.insert(members_->list.begin() + position, std::move(member));
}

void Node::set_header(const Header& changed) {
  if (is_store()) fail_no_entries();
  Node* alias = this;
  do {
    alias->header.batch = changed.batch;
    alias->header.names = changed.names;
    alias->header.device = changed.device;
    alias = alias->next_alias_;
  } while (alias != this);
}

void Node::set_locked(bool locked) {
  if (locked == this->locked()) return;
  if (is_store()) static_cast<const Store&>(*this).on_lock(locked);
  count_edges(-1);
  owner_->locked_ = locked;
  count_edges(+1);
  if (!locked) placement() = {.folder = placement().folder};
}

void Node::visit(Visitor visitor) const {
  header.tag.visit(visitor);
  if (kept_owner_) return kept_owner_->visit_as_child(visitor);
  if (members_.use_count() > 1 || entries_.is_shared()) return;  // a running call holds them too
  for_each_child([&](const TensorDict& child) { child->visit_as_child(visitor); });
  if (!PartListener::exists()) return;
  for (const Value& value : entries_.values()) {
    if (value.is_tensor()) PartListener::announce(value.tensor());
  }
}

void Node::clear() {
  if (kept_owner_) {
    leave_aliases();
  } else if (is_lazy()) {
    set_members({.dim = members_->dim});
  } else if (!is_store()) {
    replace({});
  }
  header.tag = {};
}

void fail_missing(const char* op, const Path& path, const Entries& entries) {
  fail(ErrorKind::Key, op, ": key ", path, " not found. ", suggest(path.back(), entries.keys()));
}

int64_t length_of(const char* op, const TensorDict& td, size_t dim) {
  const int64_t length = td.batch_size()[dim].guard_int(__FILE__, __LINE__);
  if (length < 0) {
    fail(ErrorKind::Runtime, op, ": dimension ", dim, " of the batch size ",
         ShapeRef(td.batch_size()), " has no one length");
  }
  return length;
}

const Value* TensorDict::find(PathRef path) const {
  const TensorDict* parent = this;
  const Value* value = nullptr;
  for (const Key& key : path) {
    if (!parent->defined()) return nullptr;
    value = (*parent)->entries().find(key);
    if (value == nullptr) return nullptr;
    parent = &value->node();
  }
  return value;
}

const char* Value::description() const {
  if (is_tensor()) return "a tensor";
  if (is_nested()) return "a tensordict";
  return is_node() ? "non-tensor data" : "nothing";
}

}  // namespace tensorgrove
