#include "tensorgrove/ops/join.h"

#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

using leaf::Joining;

class Joiner {
 public:
  Joiner(size_t dim, Joining joining)
      : op_(joining == Joining::Stack ? "stack" : "cat"), dim_(dim), joining_(joining) {}

  TensorDict join(c10::ArrayRef<TensorDict> parts, const Trail& trail) const {
    Header header = joined_header(parts, trail);
    if (parts.front()->kind() == Node::Kind::NonTensor) {
      std::vector<ObjectArray> arrays;
      for (const TensorDict& part : parts) arrays.push_back(as_non_tensor(part).array());
      return non_tensor(leaf::join(arrays, dim_, joining_), std::move(header));
    }
    const Entries first = parts.front()->entries();
    for (size_t at = 1; at < parts.size(); ++at) {
      if (parts[at]->entries().size() > first.size())
        refuse_keys(parts[at]->entries(), first, at, 0, trail);
    }
    Entries entries = first.blank();
    for (size_t i = 0; i < first.size(); ++i) entries.value(i) = join_entry(parts, first, i, trail);
    return make_node(std::move(header), std::move(entries));
  }

 private:
  Value join_entry(c10::ArrayRef<TensorDict> parts, const Entries& first, size_t slot,
                   const Trail& above) const {
    const Trail trail(above, first.key(slot));
    const Value& model = first.value(slot);
    c10::SmallVector<Tensor, 16> tensors;
    c10::SmallVector<TensorDict, 16> nodes;
    model.is_tensor() ? tensors.reserve(parts.size()) : nodes.reserve(parts.size());
    for (size_t at = 0; at < parts.size(); ++at) {
      const Value* value = parts[at]->entries().find_matching(first, slot);
      if (value == nullptr) refuse_keys(first, parts[at]->entries(), 0, at, above);
      if (value->is_tensor() != model.is_tensor() || value->is_nested() != model.is_nested()) {
        fail(ErrorKind::Runtime, op_, ": entry ", trail, " is ", model.description(),
             " in item 0, but ", value->description(), " in item ", at);
      }
      model.is_tensor() ? tensors.push_back(value->tensor()) : nodes.push_back(value->node());
    }
    if (model.is_node()) return join(nodes, trail);
    return leaf::naming_entry(op_, trail,
                              [&] { return leaf::join(router_, tensors, dim_, joining_); });
  }

  Header joined_header(c10::ArrayRef<TensorDict> parts, const Trail& trail) const {
    const Header& first = parts.front()->header;
    Header header = first;
    for (size_t at = 1; at < parts.size(); ++at) {
      const Header& own = parts[at]->header;
      if (!batches_fit(first.batch, own.batch) || parts[at]->kind() != parts.front()->kind()) {
        fail(ErrorKind::Runtime, op_, ": ",
             trail.depth() > 0 ? c10::str("entry ", trail, " of ") : "", "item ", at, " is ",
             Value(parts[at]).description(), " of batch size ", ShapeRef(own.batch),
             ", but that of item 0 is ", ShapeRef(first.batch));
      }
      if (joining_ == Joining::Cat) header.batch[dim_] += own.batch[dim_];
      if (own.device != header.device) header.device.reset();
      if (!header.names.agrees(own.names, first.batch.size())) header.names = {};
    }
    if (!batches_fit(first.batch, first.batch))
      fail(ErrorKind::Runtime, op_, ": entry ", trail,
           " has fewer batch dimensions than its parent");
    if (joining_ == Joining::Stack) {
      header.batch.insert(header.batch.begin() + dim_, static_cast<int64_t>(parts.size()));
      if (!header.names.empty())
        header.names = header.names.with_head(dim_, Names(header.names.list(dim_)), dim_ + 1);
    }
    return header;
  }

  bool batches_fit(ShapeRef a, ShapeRef b) const {
    if (a.size() != b.size() || a.size() < dim_ + (joining_ == Joining::Cat ? 1 : 0)) return false;
    for (size_t dim = 0; dim < a.size(); ++dim) {
      if ((joining_ == Joining::Stack || dim != dim_) && a[dim] != b[dim]) return false;
    }
    return true;
  }

  /// Throws for a key that item `having` has and item `lacking` has not.
  [[noreturn]] void refuse_keys(const Entries& more, const Entries& fewer, size_t having,
                                size_t lacking, const Trail& trail) const {
    const c10::ArrayRef<Key> keys = more.keys();
    const Key& key =
        *std::ranges::find_if(keys, [&](const Key& own) { return fewer.find(own) == nullptr; });
    fail(joining_ == Joining::Stack ? ErrorKind::Runtime : ErrorKind::Key, op_, ": item ", having,
         " has the key ", Trail(trail, key), ", but item ", lacking, " has not");
  }

  leaf::Router router_;
  const char* op_;
  size_t dim_;
  Joining joining_;
};

}  // namespace

TensorDict stack(c10::ArrayRef<TensorDict> parts, int64_t dim) {
  if (parts.empty()) fail(ErrorKind::Runtime, "stack: needs at least one tensordict");
  return Joiner(wrap_dim("stack", dim, parts.front().dim() + 1), Joining::Stack)
      .join(parts, Trail());
}

TensorDict cat(c10::ArrayRef<TensorDict> parts, int64_t dim) {
  if (parts.empty()) fail(ErrorKind::Runtime, "cat: needs at least one tensordict");
  return Joiner(wrap_dim("cat", dim, parts.front().dim(), ErrorKind::Runtime), Joining::Cat)
      .join(parts, Trail());
}

TensorDict write_out(const char* op, const TensorDict& out, const TensorDict& result) {
  if (!same_shape(out.batch_size(), result.batch_size())) {
    fail(ErrorKind::Runtime, op, ": the result has batch size ", ShapeRef(result.batch_size()),
         ", but `out` has ", ShapeRef(out.batch_size()));
  }
  return update(out, result, {.inplace = true});
}

}  // namespace tensorgrove
