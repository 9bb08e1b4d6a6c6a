#include "tensorgrove/core/node.h"

namespace tensorgrove {

void Node::count_edge(const Value& value, int change) const {
  if (locked_ && value.is_node()) value.node()->locked_parents_ += change;
}

Value Node::put(const Key& key, Value value) {
  count_edge(value, +1);
  Value old = entries_.put(key, std::move(value));
  count_edge(old, -1);
  return old;
}

Value Node::erase(const Key& key) {
  Value old = entries_.erase(key);
  count_edge(old, -1);
  return old;
}

Entries Node::replace(Entries entries) {
  const bool was_locked = locked_;
  set_locked(false);
  std::swap(entries, entries_);
  set_locked(was_locked);
  return entries;
}

void Node::set_locked(bool locked) {
  if (locked == locked_) return;
  locked_ = true;
  for (const Value& value : entries_.values()) count_edge(value, locked ? +1 : -1);
  locked_ = locked;
}

void Node::visit(Visitor visitor) const {
  header.tag.visit(visitor);
  for (const Value& value : entries_.values()) {
    if (value.is_node()) value.node()->visit_as_child(visitor);
  }
}

void Node::clear() {
  replace({});
  header.tag = {};
}

void fail_missing(const char* op, const Path& path, const Entries& entries) {
  fail(ErrorKind::Key, op, ": key ", path, " not found. ", suggest(path.back(), entries.keys()));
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

namespace {

/// Explains why `path` was not found. Returns only if a key is absent and that is allowed.
void explain_miss(const TensorDict& root, const Path& path, const char* op, bool required) {
  if (path.empty()) fail(ErrorKind::Key, op, ": a key needs at least one part");
  const Node* node = &*root;
  for (size_t i = 0; i < path.size(); ++i) {
    const Value* value = node->entries().find(path[i]);
    if (value == nullptr) {
      if (!required) return;
      fail(ErrorKind::Key, op, ": key ", path, " not found. ",
           suggest(path[i], node->entries().keys()));
    }
    if (!value->is_nested()) {
      fail(ErrorKind::Value, op, ": there is no entry ", path, ", because ",
           Path(PathRef(path).slice(0, i + 1)), " is ", value->description());
    }
    node = &*value->node();
  }
}

}  // namespace

Value TensorDict::get(const Path& path) const {
  if (const Value* value = find(path)) return *value;
  explain_miss(*this, path, "get", false);
  return {};
}

Value TensorDict::at(const Path& path, const char* op) const {
  if (const Value* value = find(path)) return *value;
  explain_miss(*this, path, op, true);
  return {};
}

Tensor TensorDict::tensor(const Path& path, const char* op) const {
  const Value* value = find(path);
  if (value != nullptr && value->is_tensor()) return value->tensor();
  fail(ErrorKind::Type, op, ": entry ", path, " is ", at(path, op).description(), ", not a tensor");
}

TensorDict TensorDict::child(const Path& path, const char* op) const {
  const Value value = at(path, op);
  if (!value.is_node())
    fail(ErrorKind::Type, op, ": entry ", path, " is a tensor, not a tensordict");
  return value.node();
}

const char* Value::description() const {
  if (is_tensor()) return "a tensor";
  if (is_nested()) return "a tensordict";
  return is_node() ? "non-tensor data" : "nothing";
}

}  // namespace tensorgrove
