#include "tensorgrove/ops/join.h"

#include "tensorgrove/core/settings.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/compute.h"
#include "tensorgrove/leaf/unbatched.h"
#include "tensorgrove/ops/detail/rebuild.h"
#include "tensorgrove/ops/header.h"
#include "tensorgrove/ops/index.h"
#include "tensorgrove/ops/lazy.h"
#include "tensorgrove/ops/map.h"
#include "tensorgrove/ops/merge.h"

namespace tensorgrove {
namespace {

using leaf::Joining;

bool is_non_tensor(const TensorDict& td) { return td->kind() == Node::Kind::NonTensor; }

class Joiner {
 public:
  /// With `may_be_lazy`, containers that cannot be stacked are stacked lazily.
  Joiner(size_t dim, Joining joining, bool may_be_lazy = false)
      : op_(joining == Joining::Stack ? "stack" : "cat"),
        dim_(dim),
        joining_(joining),
        may_be_lazy_(may_be_lazy) {}

  TensorDict join(c10::ArrayRef<TensorDict> parts, const Trail& trail) const {
    check_classes(parts);
    const auto* lazy =
        std::ranges::find_if(parts, [](const TensorDict& part) { return !part->has_entries(); });
    if (lazy != parts.end() && (*lazy)->is_store()) return join(c10::fmap(parts, loaded), trail);
    if (may_be_lazy_ && !are_alike(parts))
      return lazy_stack(parts.vec(), static_cast<int64_t>(dim_));
    if (lazy != parts.end()) return join_members(Lazy(*lazy), parts, trail);
    Header header = joined_header(parts, trail);
    if (is_non_tensor(parts.front())) return join_objects(parts, std::move(header));
    const Entries first = parts.front()->entries();
    for (size_t at = 1; at < parts.size(); ++at) {
      if (parts[at]->entries().size() > first.size())
        refuse_keys(parts[at]->entries(), first, at, 0, trail);
    }
    Entries entries = first.blank();
    for (size_t i = 0; i < first.size(); ++i)
      entries.value(i) = join_entry(parts, header, first, i, trail);
    return make_node(std::move(header), std::move(entries));
  }

 private:
  void check_classes(c10::ArrayRef<TensorDict> parts) const {
    const Object& tag = parts.front()->header.tag;
    if (tensorclass_of(tag) == nullptr) return;
    for (const TensorDict& part : parts) {
      const Object& own = part->header.tag;
      if (!own.is(tag) && tensorclass_of(own) != nullptr)
        fail(ErrorKind::Type, op_, ": cannot join a ", tag.class_name(), " with a ",
             own.class_name());
    }
  }

  /// Whether the parts agree in their own batch sizes, keys, leaf shapes and unbatched values.
  static bool are_alike(c10::ArrayRef<TensorDict> parts) {
    const TensorDict& first = parts.front();
    const auto is_alike = [](const Value& a, const Value* b) {
      if (b == nullptr || !same_kind(a, *b)) return false;
      if (a.is_tensor() && (leaf::is_unbatched(a.tensor()) || leaf::is_unbatched(b->tensor())))
        return leaf::is_unbatched(a.tensor()) == leaf::is_unbatched(b->tensor()) &&
               leaf::has_same_values(a.tensor(), b->tensor());
      if (a.is_tensor())
        return !a.tensor().is_nested() && !b->tensor().is_nested() &&
               same_shape(a.shape(), b->shape());
      return a.is_nested() ? a.shape().size() == b->shape().size()
                           : same_shape(a.shape(), b->shape());
    };
    return std::ranges::all_of(parts, [&](const TensorDict& part) {
      if (!same_shape(part.batch_size(), first.batch_size()) || part->kind() != first->kind())
        return false;
      if (first->is_lazy()) return part->members()->dim == first->members()->dim;
      const Entries& wanted = first->entries();
      bool fits = part->entries().size() == wanted.size();
      for (size_t i = 0; fits && i < wanted.size(); ++i)
        fits = is_alike(wanted.value(i), part->entries().find_matching(wanted, i));
      return fits;
    });
  }

  /// Joins member by member. The result is stacked like `lazy`, which is one of the parts.
  TensorDict join_members(const Lazy& lazy, c10::ArrayRef<TensorDict> parts,
                          const Trail& trail) const {
    const bool adds_members = joining_ == Joining::Cat && dim_ == lazy.dim();
    Header header = lazy.header();
    if (!std::ranges::any_of(parts,
                             [](const TensorDict& part) { return is_ragged(part.batch_size()); }))
      header.batch = joined_header(parts, trail).batch;
    std::vector<TensorDict> members;
    if (adds_members) {
      for (const TensorDict& part : parts) {
        for (const TensorDict& member : unbind(part, static_cast<int64_t>(dim_)))
          members.push_back(copied(member));
      }
      return make_lazy(std::move(members), dim_, std::move(header), lazy.name());
    }
    std::vector<std::vector<TensorDict>> columns(lazy.size());
    for (const TensorDict& part : parts) {
      const std::vector<Value> pieces = lazy.split(op_, trail, part);
      for (size_t at = 0; at < pieces.size(); ++at) columns[at].push_back(pieces[at].node());
    }
    const bool comes_after = dim_ > lazy.dim();
    const Joiner inner(comes_after ? dim_ - 1 : dim_, joining_, may_be_lazy_);
    members = c10::fmap(columns, [&](const auto& column) { return inner.join(column, trail); });
    const size_t dim = lazy.dim() + (joining_ == Joining::Stack && !comes_after ? 1 : 0);
    return make_lazy(std::move(members), dim, std::move(header), lazy.name());
  }

  TensorDict copied(const TensorDict& td) const {
    return rebuild(td,
                   {.op = op_,
                    .tensor = [&](const Tensor& tensor) { return leaf::clone(router_, tensor); },
                    .objects = leaf::copy});
  }

  TensorDict join_objects(c10::ArrayRef<TensorDict> parts, Header header) const {
    const auto arrays =
        c10::fmap(parts, [](const TensorDict& part) { return as_non_tensor(part).array(); });
    if ((is_metadata(header.tag) || settings.capture_non_tensor_stack) &&
        leaf::are_one_value(arrays))
      return non_tensor(arrays.front().front(), std::move(header));
    return non_tensor(leaf::join(arrays, dim_, joining_), std::move(header));
  }

  Value join_entry(c10::ArrayRef<TensorDict> parts, const Header& header, const Entries& first,
                   size_t slot, const Trail& above) const {
    const Trail trail(above, first.key(slot));
    const Value& model = first.value(slot);
    c10::SmallVector<const Tensor*, 128> borrowed;
    c10::SmallVector<TensorDict, 16> nodes;
    model.is_tensor() ? borrowed.reserve(parts.size()) : nodes.reserve(parts.size());
    for (size_t at = 0; at < parts.size(); ++at) {
      const Value* value = parts[at]->entries().find_matching(first, slot);
      if (value == nullptr) refuse_keys(first, parts[at]->entries(), 0, at, above);
      if (!same_kind(*value, model)) {
        fail(ErrorKind::Runtime, op_, ": entry ", trail, " is ", model.description(),
             " in item 0, but ", value->description(), " in item ", at);
      }
      model.is_tensor() ? borrowed.push_back(&value->tensor()) : nodes.push_back(value->node());
    }
    if (model.is_node()) return join(nodes, trail);
    Tensor joined = leaf::naming_entry(
        op_, trail, [&] { return leaf::join_directly(router_, borrowed, dim_, joining_); });
    if (joined.defined()) return joined;
    const auto tensors = c10::fmap(borrowed, [](const Tensor* tensor) { return *tensor; });
    if (std::ranges::any_of(tensors, leaf::is_unbatched)) {
      for (const Tensor& tensor : tensors)
        leaf::check_same_unbatched(op_, trail, tensors.front(), tensor);
      return leaf::with_batch_size(tensors.front(), header.batch);
    }
    return leaf::naming_entry(op_, trail,
                              [&] { return leaf::join(router_, tensors, dim_, joining_); });
  }

  Header joined_header(c10::ArrayRef<TensorDict> parts, const Trail& trail) const {
    const Header& first = parts.front()->header;
    Header header = first;
    for (size_t at = 1; at < parts.size(); ++at) {
      const Header& own = parts[at]->header;
      if (is_non_tensor(parts[at]) != is_non_tensor(parts.front())) {
        fail(ErrorKind::Runtime, op_, ": item 0 is ", Value(parts.front()).description(),
             ", but item ", at, " is ", Value(parts[at]).description());
      }
      if (!batches_fit(first.batch, own.batch)) {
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
      header.names = header.names.with_dim(dim_, {});
    }
    return header;
  }

  bool batches_fit(ShapeRef a, ShapeRef b) const {
    if (a.size() != b.size() || a.size() < dim_ + (joining_ == Joining::Cat ? 1 : 0)) return false;
    for (size_t dim = 0; dim < a.size(); ++dim) {
      if ((joining_ == Joining::Stack || dim != dim_) && !same_size(a[dim], b[dim])) return false;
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
  bool may_be_lazy_;
};

/// `part` with the batch size of `first` but for `dim`, if its own begins alike. Episodes from a
/// replay buffer often count their steps among the dimensions of their entries.
TensorDict with_rank_of(const TensorDict& first, const TensorDict& part, size_t dim) {
  const ShapeRef own = part.batch_size();
  if (!part->has_entries() || is_non_tensor(part) || own.size() <= dim) return part;
  Shape batch(first.batch_size().begin(), first.batch_size().end());
  batch[dim] = own[dim];
  const size_t shared = std::min(own.size(), batch.size());
  if (!same_shape(own.slice(0, shared), ShapeRef(batch).slice(0, shared))) return part;
  TensorDict ranked = copy(part);
  set_batch_size(ranked, batch);
  // The dimensions that it gains are those of `first`, whose names would otherwise be dropped.
  const Names& names = first->header.names;
  if (ranked->header.names.empty() || ranked->header.names.agrees(names, shared))
    set_names(ranked, names.list(batch.size()));
  return ranked;
}

}  // namespace

TensorDict stack(c10::ArrayRef<TensorDict> parts, int64_t dim) {
  if (parts.empty()) fail(ErrorKind::Runtime, "stack: needs at least one tensordict");
  return Joiner(wrap_dim("stack", dim, parts.front().dim() + 1), Joining::Stack)
      .join(parts, Trail());
}

TensorDict maybe_dense_stack(c10::ArrayRef<TensorDict> parts, int64_t dim) {
  if (parts.empty()) fail(ErrorKind::Runtime, "maybe_dense_stack: needs at least one tensordict");
  return Joiner(wrap_dim("stack", dim, parts.front().dim() + 1), Joining::Stack,
                /*may_be_lazy=*/true)
      .join(parts, Trail());
}

TensorDict cat(c10::ArrayRef<TensorDict> parts, int64_t dim) {
  if (parts.empty()) fail(ErrorKind::Runtime, "cat: needs at least one tensordict");
  const size_t along = wrap_dim("cat", dim, parts.front().dim(), ErrorKind::Runtime);
  const Joiner joiner(along, Joining::Cat);
  const auto has_other_rank = [&](const TensorDict& part) {
    return part.dim() != parts.front().dim();
  };
  if (std::ranges::none_of(parts, has_other_rank)) return joiner.join(parts, Trail());
  const auto ranked = [&](const TensorDict& part) {
    return has_other_rank(part) ? with_rank_of(parts.front(), part, along) : part;
  };
  return joiner.join(c10::fmap(parts, ranked), Trail());
}

TensorDict write_out(const char* op, const TensorDict& out, const TensorDict& result) {
  if (!same_shape(out.batch_size(), result.batch_size())) {
    fail(ErrorKind::Runtime, op, ": the result has batch size ", ShapeRef(result.batch_size()),
         ", but `out` has ", ShapeRef(out.batch_size()));
  }
  return update(out, result, {.inplace = true});
}

}  // namespace tensorgrove
