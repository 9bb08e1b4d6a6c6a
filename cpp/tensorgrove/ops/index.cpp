#include "tensorgrove/ops/index.h"

#include <algorithm>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/rebuild.h"

namespace tensorgrove {
namespace {

using leaf::BatchView;

bool selects_everything(const IndexItem& item) {
  const auto* slice = std::get_if<Slice>(&item);
  return slice != nullptr ? !slice->start && !slice->stop && slice->step == 1
                          : std::holds_alternative<Ellipsis>(item);
}

/// Indexing with many outputs: each leaf is cut once into all the pieces.
class Cutter {
 public:
  Cutter(const char* op, const TensorDict& td, size_t dim, std::vector<BatchView> pieces)
      : op_(op), dim_(dim), pieces_(std::move(pieces)) {
    if (!pieces_.empty()) names_ = pieces_.front().names(td->header.names);
  }

  std::vector<TensorDict> cut(const TensorDict& td, const Trail& trail = {}) const {
    std::vector<TensorDict> results;
    results.reserve(pieces_.size());
    if (td->kind() == Node::Kind::NonTensor) {
      for (const BatchView& piece : pieces_) results.push_back(cut_non_tensor(td, piece));
      return results;
    }
    const Entries entries = td->entries();
    std::vector<Entries> parts(pieces_.size(), entries.blank());
    const auto distribute = [&](size_t slot, auto values) {
      for (size_t at = 0; at < parts.size(); ++at) parts[at].value(slot) = std::move(values.at(at));
    };
    for (size_t i = 0; i < entries.size(); ++i) {
      const Trail here(trail, entries.key(i));
      const Value& value = entries.value(i);
      if (value.is_node()) {
        distribute(i, cut(value.node(), here));
      } else {
        distribute(i, leaf::naming_entry(op_, here, [&] {
                     return leaf::cut(router_, value.tensor(), dim_, pieces_);
                   }));
      }
    }
    for (size_t at = 0; at < parts.size(); ++at) {
      const BatchView& piece = pieces_[at];
      results.push_back(
          make_node(with_batch(td->header, piece.source.size(), piece.batch(), names_),
                    std::move(parts[at])));
    }
    return results;
  }

 private:
  TensorDict cut_non_tensor(const TensorDict& td, const BatchView& piece) const {
    return rebuild(td,
                   {.op = op_,
                    .objects = [&](const ObjectArray& array) { return leaf::view(array, piece); },
                    .rank = piece.source.size(),
                    .batch = piece.batch(),
                    .names = names_});
  }

  const char* op_;
  leaf::Router router_;
  size_t dim_;
  std::vector<BatchView> pieces_;
  Names names_;
};

}  // namespace

TensorDict index(const TensorDict& td, IndexRef where) {
  const leaf::Router router;
  const leaf::Selection selection(router, td.batch_size(), where);
  if (where.empty() || (where.size() == 1 && selects_everything(where.front()))) return td;
  return rebuild(
      td, {.op = "index",
           .tensor = [&](const Tensor& tensor) { return leaf::take(router, tensor, selection); },
           .objects = [&](const ObjectArray& array) { return leaf::take(array, selection); },
           .rank = td.dim(),
           .batch = selection.batch(),
           .names = selection.names(td->header.names)});
}

std::vector<TensorDict> unbind(const TensorDict& td, int64_t dim) {
  const size_t along = wrap_dim("unbind", dim, td.dim());
  BatchView first(td.batch_size());
  first.keep(0, along);
  first.keep(along + 1, td.dim());
  std::vector<BatchView> pieces(td.batch_size()[along].guard_int(__FILE__, __LINE__), first);
  for (size_t at = 0; at < pieces.size(); ++at) pieces[at].starts[along] = static_cast<int64_t>(at);
  return Cutter("unbind", td, along, std::move(pieces)).cut(td);
}

std::vector<TensorDict> split_with_sizes(const TensorDict& td, ShapeRef sizes, int64_t dim) {
  const size_t along = wrap_dim("split", dim, td.dim());
  const SymInt length = td.batch_size()[along];
  const auto refuse = [&] {
    fail(ErrorKind::Runtime, "split: the sizes ", sizes, " do not add up to ", length,
         ", the size of dimension ", dim);
  };
  BatchView piece(td.batch_size());
  piece.keep(0, td.dim());
  piece.dims[along].sliced = true;
  std::vector<BatchView> pieces;
  for (const SymInt& size : sizes) {
    if (size < 0 || size > length - piece.starts[along]) refuse();
    piece.dims[along].size = size;
    pieces.push_back(piece);
    piece.starts[along] += size;
  }
  if (piece.starts[along] != length) refuse();
  std::vector<TensorDict> results = Cutter("split", td, along, std::move(pieces)).cut(td);
  for (const TensorDict& result : results) inherit_lock(result, td);
  return results;
}

std::vector<TensorDict> split(const TensorDict& td, const SymInt& size, int64_t dim) {
  SymInt rest = td.batch_size()[wrap_dim("split", dim, td.dim())];
  if (size < 0 || (size == 0 && rest != 0))
    fail(ErrorKind::Runtime, "split: the size must be positive, got ", size);
  std::vector<SymInt> sizes;
  for (; rest > size; rest = rest - size) sizes.push_back(size);
  sizes.push_back(rest);
  return split_with_sizes(td, sizes, dim);
}

std::vector<TensorDict> chunk(const TensorDict& td, int64_t count, int64_t dim) {
  if (count < 1)
    fail(ErrorKind::Value, "chunk: the number of chunks must be positive, got ", count);
  const SymInt length = td.batch_size()[wrap_dim("chunk", dim, td.dim())];
  if (length == 0) return split_with_sizes(td, std::vector<SymInt>(count, 0), dim);
  return split(td, ((length - 1) / count) + 1, dim);
}

}  // namespace tensorgrove
