#include "tensorgrove/ops/index.h"

#include <algorithm>

#include "tensorgrove/core/lock.h"
#include "tensorgrove/core/store.h"
#include "tensorgrove/leaf/jagged.h"
#include "tensorgrove/leaf/view.h"
#include "tensorgrove/ops/detail/flag_index.h"
#include "tensorgrove/ops/detail/lazy_index.h"
#include "tensorgrove/ops/detail/rebuild.h"

namespace tensorgrove {
namespace {

using leaf::BatchView;

bool selects_everything(const IndexItem& item) {
  const auto* slice = std::get_if<Slice>(&item);
  return slice != nullptr ? !slice->start && !slice->stop && slice->step == 1
                          : std::holds_alternative<Ellipsis>(item);
}

/// Whether `td` has a part that must be cut into all pieces at once: a lazy stack, a store, or a
/// leaf with a gradient. Otherwise it is more cache-friendly to build one whole piece at a time.
bool must_cut_at_once(const TensorDict& td, const Trail& trail) {
  if (!td->has_entries()) return true;
  const Entries& entries = td->entries();
  for (size_t i = 0; i < entries.size(); ++i) {
    const Value& value = entries.value(i);
    if (value.is_tensor() ? value.tensor().requires_grad()
                          : must_cut_at_once(value.node(), Trail(trail, entries.key(i))))
      return true;
  }
  return false;
}

/// Cuts a container into several views along one dimension, for `unbind` and `split`.
class Cutter {
 public:
  Cutter(const char* op, const TensorDict& td, size_t dim, std::vector<BatchView> pieces)
      : op_(op), dim_(dim), pieces_(std::move(pieces)) {
    if (!pieces_.empty()) names_ = pieces_.front().names(td->header.names);
  }

  std::vector<TensorDict> cut(const TensorDict& td, const Trail& trail = {}) const {
    if (td->is_lazy()) return cut_lazy(td);
    if (td->is_store())
      return as_store(td).views([&](const TensorDict& rows) { return cut(rows); });
    if (!must_cut_at_once(td, trail))
      return c10::fmap(pieces_, [&](const BatchView& piece) { return view_of(td, piece, trail); });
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
      } else if (leaf::is_unbatched(value.tensor())) {
        for (size_t at = 0; at < parts.size(); ++at)
          parts[at].value(i) =
              leaf::with_batch_size(value.tensor(), header_of(td, pieces_[at]).batch);
      } else {
        distribute(i, leaf::naming_entry(op_, here, [&] {
                     return leaf::cut(router_, value.tensor(), dim_, pieces_);
                   }));
      }
    }
    std::vector<TensorDict> results;
    results.reserve(parts.size());
    for (size_t at = 0; at < parts.size(); ++at)
      results.push_back(make_node(header_of(td, pieces_[at]), std::move(parts[at])));
    return results;
  }

 private:
  Header header_of(const TensorDict& td, const BatchView& piece) const {
    return with_batch(td->header, piece.source.size(), piece.batch(), names_);
  }

  std::vector<TensorDict> cut_lazy(const TensorDict& td) const {
    if (pieces_.empty()) return {};
    if (pieces_[0].dims.size() < pieces_[0].source.size())
      return unbind(td, static_cast<int64_t>(dim_));
    return c10::fmap(pieces_, [&](const BatchView& piece) {
      const SymInt& start = piece.starts[dim_];
      const Slice rows{.start = start, .stop = start + piece.dims[dim_].size};
      return index_lazy(td, along_dim(dim_, rows));
    });
  }

  TensorDict view_of(const TensorDict& td, const BatchView& piece, const Trail& trail) const {
    return rebuild(
        td,
        {.op = op_,
         .tensor = [&](const Tensor& tensor) { return leaf::view(router_, tensor, piece); },
         .objects = [&](const ObjectArray& array) { return leaf::view(array, piece); },
         .rank = piece.source.size(),
         .batch = piece.batch(),
         .names = names_},
        trail);
  }

  const char* op_;
  leaf::Router router_;
  size_t dim_;
  std::vector<BatchView> pieces_;
  Names names_;
};

std::vector<TensorDict> unbind_lazy(const TensorDict& td, size_t dim) {
  const Lazy lazy(td);
  if (dim == lazy.dim()) return lazy.members();
  std::vector<std::vector<TensorDict>> columns(length_of("unbind", td, dim));
  for (const TensorDict& member : lazy.members()) {
    std::vector<TensorDict> parts =
        unbind(member, static_cast<int64_t>(dim < lazy.dim() ? dim : dim - 1));
    if (parts.size() != columns.size())
      fail(ErrorKind::Runtime, "unbind: a member's batch size has changed since it was stacked");
    for (size_t at = 0; at < parts.size(); ++at) columns[at].push_back(std::move(parts[at]));
  }
  Header header = lazy.header();
  header.batch = without_dim(header.batch, dim);
  header.names = header.names.without_dim(dim);
  std::vector<TensorDict> results;
  results.reserve(columns.size());
  for (std::vector<TensorDict>& column : columns)
    results.push_back(make_lazy(std::move(column), dim < lazy.dim() ? lazy.dim() - 1 : lazy.dim(),
                                header, lazy.name()));
  return results;
}

TensorDict index_store(const TensorDict& td, IndexRef where) {
  const TensorDict part = as_store(td).part(where);
  const bool is_view = leaf::Selection(leaf::Router(), td.batch_size(), where).is_basic();
  return is_view ? part : as_store(part).read(Path(), Copy::Writable);
}

}  // namespace

TensorDict index(const TensorDict& td, IndexRef where) {
  if (std::ranges::all_of(where, selects_everything)) {
    leaf::expand_ellipsis(td.batch_size(), where);
    return td;
  }
  if (const Tensor mask = flag_as_mask(td, where); mask.defined()) return td[mask];
  if (!td->has_entries()) return td->is_lazy() ? index_lazy(td, where) : index_store(td, where);
  const leaf::Router router;
  const leaf::Selection selection(router, td.batch_size(), where);
  TensorDict result = rebuild(
      td, {.op = "index",
           .tensor = [&](const Tensor& tensor) { return leaf::take(router, tensor, selection); },
           .objects = [&](const ObjectArray& array) { return leaf::take(array, selection); },
           .lazy =
               [&](const TensorDict& child) {
                 return index_lazy(child, leaf::expand_ellipsis(td.batch_size(), where));
               },
           .store =
               [&](const TensorDict& child) {
                 return index_store(child, leaf::expand_ellipsis(td.batch_size(), where));
               },
           .rank = td.dim(),
           .batch = selection.batch(),
           .names = selection.names(td->header.names)});
  return selection.is_basic() ? inherit_sharing(std::move(result), td) : result;
}

const TensorDict TensorDict::operator[](IndexRef where) const { return index(*this, where); }

Value get_at(const TensorDict& td, const Path& path, IndexRef where) {
  if (const auto few = only_picked(td, path, where)) return get_at(few->td, path, few->where);
  if (const auto [store, rest] = find_store(td, path); store.defined()) {
    if (Value part = as_store(store).get(Path(rest), where); part.defined()) return part;
  }
  const Value value = td.at(path, "get_at");
  if (value.is_node()) return index(value.node(), where);
  const leaf::Router router;
  return leaf::take(router, value.tensor(),
                    leaf::Selection(router, leaf::shape_of(value.tensor()), where));
}

std::vector<TensorDict> unbind(const TensorDict& td, int64_t dim) {
  const size_t along = wrap_dim("unbind", dim, td.dim());
  if (td->is_lazy()) return unbind_lazy(td, along);
  std::vector<TensorDict> results =
      Cutter("unbind", td, along, leaf::positions_along(td.batch_size(), along)).cut(td);
  for (const TensorDict& result : results) inherit_sharing(result, td);
  return results;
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
  if (td->is_lazy()) return results;
  for (const TensorDict& result : results) inherit_sharing(inherit_lock(result, td), td);
  return results;
}

std::vector<TensorDict> split(const TensorDict& td, const SymInt& size, int64_t dim) {
  SymInt rest = td.batch_size()[wrap_dim("split", dim, td.dim())];
  if (size < 0 || (size == 0 && rest != 0))
    fail(ErrorKind::Value, "split: the size must be positive, got ", size);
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

std::vector<TensorDict> tensor_split(const TensorDict& td, int64_t count, int64_t dim) {
  if (count < 1)
    fail(ErrorKind::Runtime, "tensor_split: the number of pieces must be positive, got ", count);
  const int64_t length = length_of("tensor_split", td, wrap_dim("tensor_split", dim, td.dim()));
  std::vector<SymInt> sizes(count, length / count);
  std::fill_n(sizes.begin(), length % count, (length / count) + 1);
  return split_with_sizes(td, sizes, dim);
}

std::vector<TensorDict> tensor_split(const TensorDict& td, ShapeRef bounds, int64_t dim) {
  Index where(wrap_dim("tensor_split", dim, td.dim()) + 1, Slice());
  std::vector<TensorDict> pieces;
  pieces.reserve(bounds.size() + 1);
  for (size_t at = 0; at <= bounds.size(); ++at) {
    where.back() = Slice{.start = at > 0 ? bounds[at - 1] : SymInt(0),
                         .stop = at < bounds.size() ? std::optional(bounds[at]) : std::nullopt};
    pieces.push_back(index(td, where));
  }
  return pieces;
}

TensorDict narrow(const TensorDict& td, int64_t dim, const SymInt& start, const SymInt& length) {
  const size_t along = wrap_dim("narrow", dim, td.dim());
  const SymInt& size = td.batch_size()[along];
  const SymInt first = start < 0 ? start + size : start;
  if (first < 0 || first > size)
    fail(ErrorKind::Index, "narrow: start ", start, " is out of range for a size of ", size);
  if (length < 0 || length > size - first)
    fail(ErrorKind::Runtime, "narrow: ", length, " elements from ", start,
         " on do not fit a size of ", size);
  return index(td, along_dim(along, Slice{.start = first, .stop = first + length}));
}

}  // namespace tensorgrove
