#include "tensorgrove/ops/edit.h"

#include "tensorgrove/core/lock.h"
#include "tensorgrove/ops/admit.h"

namespace tensorgrove {

// NOLINTNEXTLINE(bugprone-exception-escape): only an undefined handle throws, and none is logged
Edit::~Edit() {
  if (committed_) return;
  for (size_t i = undos_.size(); i-- > 0;) {
    Undo& undo = undos_[i];
    if (undo.entries) {
      undo.parent->replace(std::move(*undo.entries));
    } else if (undo.old.defined()) {
      undo.parent->put(undo.key, std::move(undo.old));
    } else {
      undo.parent->erase(undo.key);
    }
  }
}

Value Edit::put(const TensorDict& parent, const Trail& trail, Value value) {
  if (respects_locks_ || parent->kind() != Node::Kind::Dense) check_mutable(op_, *parent, trail);
  Value admitted = admit(op_, *parent, trail, std::move(value));
  undos_.push_back(
      {.parent = parent, .key = trail.key(), .old = parent->put(trail.key(), admitted)});
  return admitted;
}

void Edit::erase(const TensorDict& parent, const Trail& trail) {
  check_mutable(op_, *parent, trail);
  undos_.push_back({.parent = parent,
                    .key = trail.key(),
                    .entries = std::make_unique<Entries>(parent->entries())});
  parent->erase(trail.key());
}

void Edit::write(const Trail& trail, const Value& target, const Value& source) {
  if (target.is_tensor() && source.is_tensor()) {
    writes_.add(trail, target.tensor(), source.tensor());
  } else if (target.is_non_tensor() && source.is_non_tensor()) {
    writes_.add(trail, as_non_tensor(target.node()).array(), as_non_tensor(source.node()).array());
  } else {
    fail(ErrorKind::InPlace, op_, ": entry ", trail, " is ", target.description(), ", so ",
         source.description(), " cannot be written into it");
  }
}

void Edit::reach(const TensorDict& root, PathRef path, AtEntry action, const Trail& above) {
  if (path.empty()) fail(ErrorKind::Key, op_, ": a key needs at least one part");
  const Trail trail(above, path.front());
  if (path.size() == 1) return action(root, trail);
  const Value* found = root->entries().find(path.front());
  const Header& header = root->header;
  const Value child =
      found != nullptr
          ? *found
          : put(root, trail,
                make_node({.batch = header.batch, .names = header.names, .device = header.device}));
  if (!child.is_nested()) {
    fail(ErrorKind::Value, op_, ": there can be no entry ", trail.path() / path.slice(1),
         ", because ", trail, " is ", child.description());
  }
  reach(child.node(), path.slice(1), action, trail);
}

void Edit::commit() {
  writes_.commit();
  committed_ = true;
  for (const Undo& undo : undos_) {
    if (const Value* stored = undo.parent->entries().find(undo.key))
      adopt_names(undo.parent, *stored);
  }
}

}  // namespace tensorgrove
