#include "tensorgrove/ops/detail/lazy_index.h"

#include <ATen/ops/nonzero_numpy_ops.h>

#include "tensorgrove/core/aten.h"
#include "tensorgrove/leaf/selection.h"
#include "tensorgrove/leaf/wide_unsigned.h"
#include "tensorgrove/ops/index.h"

namespace tensorgrove {
namespace {

bool is_tensor_item(const IndexItem& item) { return std::holds_alternative<Tensor>(item); }

bool gives_dim(const IndexItem& item) {
  return std::holds_alternative<Slice>(item) || std::holds_alternative<NewAxis>(item);
}

/// Throws unless `mask`, which starts at dimension `dim`, has the sizes that are not ragged.
void check_mask(const Tensor& mask, ShapeRef batch, size_t dim) {
  const auto fits = [](const SymInt& own, const SymInt& size) {
    return is_ragged(size) || own == size;
  };
  if (!std::ranges::equal(mask.sym_sizes(), batch.slice(dim, mask.dim()), fits))
    fail(ErrorKind::Index, "a mask of shape ", mask.sym_sizes(), " does not match the batch size ",
         batch, " at dimension ", dim);
}

/// `where` with an item of its own for the stack dimension, whose position is stored in `found`.
/// If a tensor indexes that dimension, all masks become positions.
Index with_stack_item(const Lazy& lazy, IndexRef where, size_t& found) {
  const Index given = leaf::expand_ellipsis(lazy.header().batch, where);
  bool picks_members = false;
  size_t dim = 0;
  for (const IndexItem& item : given) {
    const size_t taken = leaf::dims_taken(item);
    if (const auto* tensor = std::get_if<Tensor>(&item);
        tensor != nullptr && leaf::is_mask(*tensor))
      check_mask(*tensor, lazy.header().batch, dim);
    if (dim <= lazy.dim() && lazy.dim() < dim + taken) picks_members = is_tensor_item(item);
    dim += taken;
  }
  Index items;
  for (const IndexItem& item : given) {
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor != nullptr && !leaf::is_mask(*tensor) && tensor->dim() == 0) {
      items.emplace_back(SymInt(tensor->item().toLong()));
    } else if (tensor != nullptr && leaf::is_mask(*tensor) && tensor->dim() > 0 && picks_members) {
      for (const Tensor& positions : at::_ops::nonzero_numpy::call(*tensor))
        items.emplace_back(positions);
    } else {
      items.push_back(item);
    }
  }
  for (found = 0, dim = 0; dim + leaf::dims_taken(items[found]) <= lazy.dim(); ++found)
    dim += leaf::dims_taken(items[found]);
  return items;
}

/// Where the tensors of an index put their dimensions in the result.
struct TensorItems {
  explicit TensorItems(IndexRef items) {
    const IndexItem* first = std::ranges::find_if(items, is_tensor_item);
    bool has_gap = false;
    for (const IndexItem* item = first; item != items.end(); ++item) {
      has_gap = has_gap || gives_dim(*item);
      if (!is_tensor_item(*item)) continue;
      is_separated = has_gap;
      const auto& tensor = std::get<Tensor>(*item);
      rank = std::max<size_t>(rank, leaf::is_mask(tensor) ? 1 : tensor.dim());
    }
    place = is_separated ? 0 : std::count_if(items.begin(), first, gives_dim);
  }

  /// How many dimensions the tensors give together, and where those start.
  size_t rank = 0;
  size_t place = 0;
  bool is_separated = false;
};

const TensorDict& member_at(const Lazy& lazy, int64_t position) {
  const auto count = static_cast<int64_t>(lazy.size());
  if (position < -count || position >= count) {
    fail(ErrorKind::Index, "index ", position, " is out of bounds for dimension ", lazy.dim(),
         " of the batch size ", ShapeRef(lazy.header().batch));
  }
  return lazy[position < 0 ? position + count : position];
}

std::vector<TensorDict> members_in(const Lazy& lazy, const IndexItem& slice) {
  const leaf::Selection chosen(leaf::Router(), {static_cast<int64_t>(lazy.size())}, slice);
  const int64_t start = pinned(chosen.view().starts).front();
  std::vector<TensorDict> members(pinned(chosen.batch()).front());
  for (size_t i = 0; i < members.size(); ++i)
    members[i] = lazy[start + (i * chosen.view().dims[0].step)];
  return members;
}

void pick_by_slice(LazyIndex& result, const Lazy& lazy, Index items, size_t own) {
  const std::vector<TensorDict> members = members_in(lazy, items[own]);
  const TensorItems tensors(items);
  const bool tensor_before = std::any_of(items.begin(), items.begin() + own, is_tensor_item);
  const bool tensor_after = std::any_of(items.begin() + own, items.end(), is_tensor_item);
  result.place = std::count_if(items.begin(), items.begin() + own, gives_dim) +
                 (tensor_before || tensors.is_separated ? tensors.rank : 0);
  result.keeps_grid_dim = tensor_before && tensor_after;
  if (result.keeps_grid_dim)
    items[own] = NewAxis();
  else
    items.erase(items.begin() + own);
  result.grid = {std::ssize(members)};
  result.picks.reserve(members.size());
  for (const TensorDict& member : members)
    result.picks.push_back({.member = member, .where = items});
}

void pick_by_tensors(LazyIndex& result, const Lazy& lazy, const Index& items, size_t own) {
  result.place = TensorItems(items).place;
  const auto is_flag = [](const Tensor& tensor) { return tensor.dim() == 0; };
  for (const IndexItem& item : items) {
    const auto* tensor = std::get_if<Tensor>(&item);
    if (tensor == nullptr) continue;
    const c10::DimVector sizes = is_flag(*tensor) ? c10::DimVector{tensor->is_nonzero() ? 1 : 0}
                                                  : c10::DimVector(tensor->sizes());
    result.grid = at::infer_size_dimvector(result.grid, sizes);
  }
  std::vector<Tensor> positions(items.size());
  for (size_t at = 0; at < items.size(); ++at) {
    const auto* tensor = std::get_if<Tensor>(&items[at]);
    if (tensor != nullptr && !is_flag(*tensor))
      positions[at] = leaf::as_positions(tensor->cpu()).expand(result.grid).contiguous();
  }
  for (int64_t cell = 0; cell < positions[own].numel(); ++cell) {
    Index where;
    for (size_t at = 0; at < items.size(); ++at) {
      if (!is_tensor_item(items[at]))
        where.push_back(items[at]);
      else if (at != own && positions[at].defined())
        where.emplace_back(SymInt(positions[at].const_data_ptr<int64_t>()[cell]));
    }
    result.picks.push_back(
        {.member = member_at(lazy, positions[own].const_data_ptr<int64_t>()[cell]),
         .where = std::move(where)});
  }
}

/// The members that `item` picks along the stack dimension, and in `item` the index into those.
/// None if it is a mask or out of range.
std::vector<TensorDict> pick_members(const Lazy& lazy, IndexItem& item) {
  if (std::holds_alternative<Slice>(item)) return members_in(lazy, std::exchange(item, Slice()));
  const Tensor tensor = is_tensor_item(item) ? std::get<Tensor>(item) : Tensor();
  c10::DimVector positions;
  if (!tensor.defined()) {
    positions.push_back(std::get<SymInt>(item).guard_int(__FILE__, __LINE__));
    item = SymInt(0);
  } else if (!leaf::is_mask(tensor) && leaf::Router().readable(tensor)) {
    const Tensor flat = leaf::as_positions(tensor).contiguous();
    positions = c10::IntArrayRef(flat.const_data_ptr<int64_t>(), flat.numel());
    item = aten::arange(flat.numel(), at::kLong).view(tensor.sizes());
  }
  std::vector<TensorDict> members;
  for (const int64_t position : positions) {
    if (position < -std::ssize(lazy) || position >= std::ssize(lazy)) return {};
    members.push_back(member_at(lazy, position));
  }
  return members;
}

std::optional<Picked> picked_from_stack(const TensorDict& td, IndexRef where) {
  const Lazy lazy(td);
  Index items(where.begin(), where.end());
  size_t dim = 0;
  for (IndexItem& item : items) {
    if (std::holds_alternative<Ellipsis>(item) || dim > lazy.dim()) break;
    dim += leaf::dims_taken(item);
    if (dim <= lazy.dim()) continue;
    std::vector<TensorDict> members = pick_members(lazy, item);
    if (members.empty() || members.size() >= lazy.size()) break;
    return Picked{.td = lazy.with(std::move(members)), .where = std::move(items)};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Picked> only_picked(const TensorDict& td, PathRef path, IndexRef where) {
  if (td->is_lazy()) return picked_from_stack(td, where);
  const Value* found = path.size() > 1 && td->has_entries() ? td->find(path.front()) : nullptr;
  if (found == nullptr || !found->is_nested()) return std::nullopt;
  std::optional<Picked> picked = only_picked(TensorDict(found->node()), path.slice(1), where);
  if (!picked || picked->td.dim() < td.dim()) return std::nullopt;
  Header header = td->header;
  header.batch = to_shape(ShapeRef(picked->td.batch_size()).slice(0, td.dim()));
  Entries entries;
  entries.append(path.front(), picked->td);
  picked->td = make_node(std::move(header), std::move(entries));
  return picked;
}

LazyIndex::LazyIndex(const Lazy& lazy, IndexRef where) {
  // Along a ragged dimension only the members can tell what is in range.
  if (!is_ragged(lazy.header().batch)) leaf::Selection(leaf::Router(), lazy.header().batch, where);
  size_t own = 0;
  Index items = with_stack_item(lazy, where, own);
  if (const auto* position = std::get_if<SymInt>(&items[own])) {
    const TensorDict& member = member_at(lazy, position->guard_int(__FILE__, __LINE__));
    items.erase(items.begin() + own);
    picks.push_back({.member = member, .where = std::move(items)});
  } else if (is_tensor_item(items[own])) {
    pick_by_tensors(*this, lazy, items, own);
  } else {
    pick_by_slice(*this, lazy, std::move(items), own);
  }
}

Index LazyIndex::part(size_t at) const {
  Index where(place + grid.size(), Slice());
  auto rest = static_cast<int64_t>(at);
  for (size_t dim = grid.size(); dim-- > 0; rest /= grid[dim]) {
    const SymInt position = rest % grid[dim];
    where[place + dim] = keeps_grid_dim ? IndexItem(Slice{.start = position, .stop = position + 1})
                                        : IndexItem(position);
  }
  return where;
}

TensorDict stack_grid(c10::ArrayRef<TensorDict> cells, c10::IntArrayRef grid, size_t place,
                      const Object& tag, const Name& name) {
  if (grid.empty()) return cells.front();
  if (grid.size() > kMaxDepth)
    fail(ErrorKind::Value, "lazy stacks nest deeper than the limit of ", kMaxDepth, " levels");
  const size_t run = cells.size() / grid[0];
  std::vector<TensorDict> members;
  members.reserve(grid[0]);
  for (int64_t i = 0; i < grid[0]; ++i)
    members.push_back(stack_grid(cells.slice(i * run, run), grid.slice(1), place, tag));
  return make_lazy(std::move(members), place, {.tag = tag}, grid.size() == 1 ? name : Name());
}

TensorDict index_lazy(const TensorDict& td, IndexRef where) {
  const Lazy lazy(td);
  if (const auto* position = where.size() == 1 ? std::get_if<SymInt>(where.data()) : nullptr;
      position != nullptr && lazy.dim() == 0)
    return member_at(lazy, position->guard_int(__FILE__, __LINE__));
  if (where.size() == 1 && lazy.dim() == 0 && std::holds_alternative<Slice>(where[0])) {
    if (std::vector<TensorDict> members = members_in(lazy, where[0]); !members.empty())
      return lazy.with(std::move(members));
  }
  const LazyIndex resolved(lazy, where);
  if (resolved.picks.empty()) {
    const leaf::Selection selection(leaf::Router(), lazy.header().batch, where);
    Header header = lazy.header();
    header.batch = selection.batch();
    header.names = selection.names(header.names);
    const size_t empty_dim = std::ranges::find(resolved.grid, 0) - resolved.grid.begin();
    return make_lazy({}, resolved.place + empty_dim, std::move(header));
  }
  const Index drop_grid_dim = along_dim(resolved.place, SymInt(0));
  std::vector<TensorDict> cells;
  cells.reserve(resolved.picks.size());
  for (const LazyIndex::Pick& pick : resolved.picks) {
    cells.push_back(index(pick.member, pick.where));
    if (resolved.keeps_grid_dim) cells.back() = index(cells.back(), drop_grid_dim);
  }
  return stack_grid(cells, resolved.grid, resolved.place, lazy.header().tag, lazy.name());
}

}  // namespace tensorgrove
