#pragma once

#include "tensorgrove/core/entries.h"
#include "tensorgrove/core/object.h"
#include "tensorgrove/core/pooled.h"

namespace tensorgrove {

/// What a node says about its entries.
struct Header {
  /// The leading dimensions that all entries share.
  Shape batch;
  Names names;
  /// With a device, entries are moved there as they come in. Without one they may be anywhere.
  std::optional<at::Device> device;
  /// The host's class for this node and for results made from it. None for the default class.
  Object tag;
};

/// The container behind a TensorDict handle.
///
/// Its mutators validate nothing: they only keep the lock counts right. They return what they
/// replace, because destroying a value can run host code, which must find the node consistent.
class Node : public Shared, public Pooled<Node> {
 public:
  enum class Kind : uint8_t { Dense, NonTensor };

  Node(Header&& header, Entries&& entries)
      : header(std::move(header)), entries_(std::move(entries)) {}
  // NOLINTNEXTLINE(bugprone-exception-escape): only an undefined handle throws, and none is stored
  ~Node() override { set_locked(false); }

  Kind kind() const { return kind_; }
  /// Take a copy before running anything that may call user code, which may change the node.
  const Entries& entries() const { return entries_; }

  Value put(const Key& key, Value value);
  Value erase(const Key& key);
  Entries replace(Entries entries);

  bool locked() const { return locked_; }
  /// How many entries of locked nodes hold this one. Nodes have no pointers to their parents.
  size_t locked_parents() const { return locked_parents_; }
  /// Sets the flag of this node alone.
  void set_locked(bool locked);

  void visit(Visitor visitor) const override;
  void clear() override;

  Header header;

 protected:
  Node(Kind kind, Header header) : header(std::move(header)), kind_(kind) {}

 private:
  void count_edge(const Value& value, int change) const;

  Entries entries_;
  std::atomic<int> locked_parents_ = 0;
  Kind kind_ = Kind::Dense;
  bool locked_ = false;
};

/// A new container. Nothing is validated.
inline TensorDict make_node(Header header, Entries&& entries = {}) {
  return TensorDict(make_ref<Node>(std::move(header), std::move(entries)));
}

/// Throws the error for a `path` whose last part is not among the keys of `entries`.
[[noreturn]] void fail_missing(const char* op, const Path& path, const Entries& entries);

inline Node& TensorDict::operator*() const {
  if (!node_) fail(ErrorKind::Runtime, "this TensorDict handle is undefined");
  return *node_;
}

inline const Shape& TensorDict::batch_size() const { return (*this)->header.batch; }

inline bool Value::is_nested() const { return is_node() && node_->kind() == Node::Kind::Dense; }

inline bool Value::is_non_tensor() const {
  return is_node() && node_->kind() == Node::Kind::NonTensor;
}

}  // namespace tensorgrove
